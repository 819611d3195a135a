"""The one parser of `RETENTION`, for start-up, the system checks and `prune(retention=...)`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Literal

from django.apps import apps
from django.conf import settings
from django.db import router
from django.db.models import Field, Model
from django.utils.translation import gettext as _

from django_retention.config import values
from django_retention.config.anchors import find_anchor
from django_retention.config.durations import parse_age, parse_duration
from django_retention.config.errors import (
    Code,
    ConfigError,
    ConfigErrors,
    ModelConfigError,
    item_path,
)
from django_retention.config.filters import check_filter
from django_retention.config.keep_last import Ranking, find_ranking, read_keep_last
from django_retention.config.names import entries, find, fold, suggest
from django_retention.config.registry import Declaration, Epoch, FilterSource, Strategy
from django_retention.config.tables import check_domain, concrete, find_labelled, find_tables
from django_retention.config.targets import read_databases

LARGEST_BATCH = 1_000_000
TABLE_LABEL_PREFIX = "table:"
MASTRA_PACKAGE = "django_retention.contrib.mastra."
DECLARABLE = ("anchor", "epoch", "strategy", "bypass_delete")
POLICY_EXAMPLE = '{"max_age": "30d"}'
DOMAIN_EXAMPLE = f'{{"session": {POLICY_EXAMPLE}}}'
RETENTION_EXAMPLE = f'{{"sessions": {DOMAIN_EXAMPLE}}}'


@dataclass(frozen=True, kw_only=True, eq=False)
class Policy:
    declaration: Declaration
    path: str
    stated: Mapping[str, Any] = field(repr=False)
    one_off: bool
    max_age: timedelta
    anchor: "Field[Any, Any]"
    epoch: Epoch | None
    strategy: Strategy
    batch_size: int | Literal["auto"] = 1000
    filter: FilterSource | None = None
    cascade: tuple[str, ...] = ()
    signals: bool = True
    bypass_delete: bool = False
    database: str | None = None
    create_index: bool = True
    archive: str | None = None
    delete_files: bool = False
    keep_last: Ranking | None = None

    @property
    def model(self) -> type[Model]:
        return self.declaration.model

    @property
    def domain(self) -> str:
        return self.declaration.domain

    @property
    def key(self) -> str:
        return self.declaration.key

    @property
    def name(self) -> str:
        return f"{self.domain}.{self.key}"

    @property
    def alias(self) -> str:
        return self.database or router.db_for_write(self.model)

    @property
    def has_function(self) -> bool:
        """Whether a filter or the protection is a function, which may read the clock."""
        sources = self.filter, self.declaration.filter, self.declaration.protect
        return any(callable(each) or isinstance(each, str) for each in sources)


def _batch_size(value: object) -> int | str:
    if isinstance(value, str) and fold(value) == "auto":
        return "auto"
    return values.whole_number(1, LARGEST_BATCH)(value)


def database_alias(value: object) -> str:
    return _alias(value, "DATABASES", Code.DATABASE)


def storage_alias(value: object) -> str:
    return _alias(value, "STORAGES", Code.VALUE)


def _alias(value: object, setting: str, code: Code) -> str:
    aliases = getattr(settings, setting)
    if alias := find(values.text(value), aliases):
        return alias
    message = _("%(setting)s has no alias %(alias)r.") % {"setting": setting, "alias": value}
    raise ConfigError(code, message, suggest(str(value), aliases))


def _cascade(value: object) -> tuple[str, ...]:
    labels = values.texts(() if value is None else value)
    for label in labels:
        if not label.startswith(TABLE_LABEL_PREFIX) and not find_labelled(label):
            hint = suggest(label, (model._meta.label for model in apps.get_models()))
            message = _("No installed model is labelled `%s`.") % label
            raise ModelConfigError(Code.CASCADE, message, hint)
    return labels


READERS: dict[str, values.Reader] = {
    "max_age": parse_age,
    "batch_size": _batch_size,
    "anchor": values.text,
    "epoch": values.optional(values.choice("s", "ms")),
    "filter": lambda source: source,
    "cascade": _cascade,
    "signals": values.boolean,
    "bypass_delete": values.boolean,
    "database": values.safeguard(read_databases),
    "strategy": values.choice("rows", "partitions", "ttl"),
    "create_index": values.boolean,
    "archive": values.safeguard(storage_alias),
    "delete_files": values.boolean,
    "keep_last": values.safeguard(read_keep_last),
}


def parse_policies(
    raw: object, errors: ConfigErrors, *, standing: Sequence[Policy] | None = None
) -> list[Policy]:
    """The valid policies in `raw`. Given `standing`, they are one-offs that inherit from it."""
    root = "RETENTION" if standing is None else "retention"
    policies: dict[tuple[tuple[str, str], type[Model]], Policy] = {}
    for domain, tables, domain_path in entries(raw, root, RETENTION_EXAMPLE, errors):
        with errors.at(domain_path):
            check_domain(domain)
            for key, options, path in entries(tables, domain_path, DOMAIN_EXAMPLE, errors):
                for policy in _parse_key(domain, key, options, path, standing, errors):
                    first = policies.setdefault((policy.declaration.address, policy.model), policy)
                    if first is not policy:
                        message = _("%s names the same table.") % first.path
                        errors.add(path, ConfigError(Code.DUPLICATE, message, _("Keep one.")))
    return list(policies.values())


def _parse_key(
    domain: str,
    key: str,
    raw: object,
    path: str,
    standing: Sequence[Policy] | None,
    errors: ConfigErrors,
) -> list[Policy]:
    declared: list[Declaration] = []
    with errors.at(path):
        declared = find_tables(domain, key)
    stated = values.read_options(raw, _readers(raw, declared), path, POLICY_EXAMPLE, errors)
    if not isinstance(raw, Mapping):
        return []
    written = {find(name, READERS) for name in raw if isinstance(name, str)}
    unreadable = written - {None, *stated}
    policies = []
    with errors.at(path):
        for declaration in declared:
            options = _merged(_inherited(declaration, standing or ()), stated)
            if "max_age" not in {*written, *options}:
                hint = _("For example: %s") % POLICY_EXAMPLE
                errors.add(path, ConfigError(Code.DURATION, _("`max_age` is required."), hint))
            _check_filters(declaration, options, path, errors)
            if unreadable & {"anchor", "epoch"}:
                continue
            full = _merged({name: getattr(declaration, name) for name in DECLARABLE}, options)
            full["anchor"] = find_anchor(declaration.model, full["anchor"], full.get("epoch"))
            if full.get("keep_last"):
                full["keep_last"] = find_ranking(
                    declaration.model, full["anchor"], full["keep_last"]
                )
            if "max_age" in options and not unreadable:
                about = {"path": path, "stated": options, "one_off": standing is not None}
                policies.append(Policy(declaration=declaration, **{"epoch": None, **about, **full}))
    return policies


def _readers(raw: object, declared: Sequence[Declaration]) -> Mapping[str, values.Reader]:
    """An age may have Mastra's forms under Mastra's spelling of the key, or on its tables."""
    spelt = isinstance(raw, Mapping) and any(str(name).strip() == "maxAge" for name in raw)
    modules = (concrete(each.model).__module__ for each in declared)
    if spelt or any(module.startswith(MASTRA_PACKAGE) for module in modules):
        return {**READERS, "max_age": parse_duration}
    return READERS


def _merged(base: Mapping[str, Any], stated: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    if "anchor" in stated and fold(stated["anchor"]) != fold(base.get("anchor") or ""):
        merged.pop("epoch", None)  # the unit belongs to the anchor that it was given for
    return {**merged, **stated}


def _inherited(declaration: Declaration, standing: Sequence[Policy]) -> Mapping[str, Any]:
    same_table = [each for each in standing if concrete(each.model) is concrete(declaration.model)]
    for policy in same_table:
        if policy.declaration.address == declaration.address:
            return policy.stated
    # Another key of the same model names other rows; a proxy is just another name.
    other_names = [each for each in same_table if each.model is not declaration.model]
    if len(other_names) > 1:
        message = _("Several standing policies cover this table, so its options are unclear.")
        raise ConfigError(Code.DUPLICATE, message, suggest("", (each.name for each in other_names)))
    return other_names[0].stated if other_names else {}


def _check_filters(
    declaration: Declaration, options: Mapping[str, Any], path: str, errors: ConfigErrors
) -> None:
    for source in (declaration.filter, declaration.protect, options.get("filter")):
        if source is not None:
            with errors.at(item_path(path, "filter")):
                check_filter(declaration.model, source)
