"""Finds the tables that a domain and a key name."""

from django.apps import apps
from django.db.models import Model
from django.utils.translation import gettext as _

from django_retention.config.errors import Code, ConfigError, listing
from django_retention.config.names import find, fold, suggest
from django_retention.config.registry import Declaration, declarations, reservations


def concrete(model: type[Model]) -> type[Model]:
    return model._meta.concrete_model or model


def find_model(domain: str, key: str) -> type[Model] | None:
    models = _models_of(domain)
    name = find(key, models)
    return models[name] if name else None


def find_labelled(label: str) -> type[Model] | None:
    domain, _dot, key = label.partition(".")
    return find_model(domain, key)


def check_domain(domain: str) -> None:
    domains = [declared.domain for declared in declarations.values()]
    domains += [config.label for config in apps.get_app_configs() if config.models]
    if not any(fold(domain) == fold(known) for known in domains):
        _check_reserved(domain, None)
        message = _("No installed app or declared domain has this name.")
        raise ConfigError(Code.UNKNOWN_TABLE, message, _instead_of(domain, domains))


def _instead_of(domain: str, domains: list[str]) -> str:
    if fold(domain) == "retention":
        return _("Give what is inside this key, without the key itself.")
    labels = {config.name: config.label for config in apps.get_app_configs()}
    if (name := find(domain, labels)) and labels[name] in domains:
        return _("Use the app's label, `%s`.") % labels[name]
    app, dot, key = domain.partition(".")
    if dot and find(app, domains):
        return _('Nest the two names: "%(app)s": {"%(key)s": {...}}.') % {"app": app, "key": key}
    installed = _("The app must be in INSTALLED_APPS; Mastra's is django_retention.contrib.mastra.")
    return f"{suggest(domain, domains)} {installed}"


def find_tables(domain: str, key: str) -> list[Declaration]:
    address = fold(domain), fold(key)
    if declared := [each for each in declarations.values() if each.address == address]:
        return declared
    _check_reserved(domain, key)
    if model := find_model(domain, key):
        return [_declaration_of(model)]
    _check_reserved(domain, None)
    keys = [each.key for each in declarations.values() if each.address[0] == address[0]]
    hint = suggest(key, [*_models_of(domain), *keys])
    raise ConfigError(Code.UNKNOWN_TABLE, _("`%s` has no such table.") % domain, hint)


def _declaration_of(model: type[Model]) -> Declaration:
    """A declaration's safeguards hold under every name of its table."""
    declared = [each for each in declarations.values() if concrete(each.model) is concrete(model)]
    if len(declared) > 1:
        raise ConfigError(
            Code.UNKNOWN_TABLE,
            _("%s is declared under several keys.") % model._meta.label,
            _("Use one of %s.") % listing(f"{each.domain}.{each.key}" for each in declared),
        )
    if not declared:
        return Declaration(model=model, domain=model._meta.app_label, key=model.__name__)
    if declared[0].model is model:
        return declared[0]
    return declared[0]._replace(
        model=model,
        domain=model._meta.app_label,
        key=model.__name__,
        bypass_delete=declared[0].bypass_delete and model.delete is declared[0].model.delete,
    )


def _models_of(domain: str) -> dict[str, type[Model]]:
    label = find(domain, apps.app_configs)
    models = apps.get_app_config(label).get_models() if label else ()
    return {model.__name__: model for model in models}


def _check_reserved(domain: str, key: str | None) -> None:
    if reason := reservations.get((fold(domain), key and fold(key))):
        raise ConfigError(Code.UNKNOWN_TABLE, str(reason), _("Remove this key."))
