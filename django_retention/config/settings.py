"""The one place that reads Django's settings. Nothing is cached, so overrides apply."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.conf import settings
from django.utils.translation import gettext as _

from django_retention.config import values
from django_retention.config.errors import Code, ConfigError, ConfigErrors
from django_retention.config.names import fold, suggest
from django_retention.config.near_misses import check_setting_names
from django_retention.config.options import Options, parse_options, with_arguments
from django_retention.config.parsing import parse_policies
from django_retention.config.policies import Policy
from django_retention.config.targets import TenantAges, on_each_database


def read_options(errors: ConfigErrors, arguments: Mapping[str, Any] | None = None) -> Options:
    options = standing_options(errors)
    check_setting_names(options, errors)
    return with_arguments(options, arguments or {}, errors)


def standing_options(errors: ConfigErrors) -> Options:
    return parse_options(getattr(settings, "RETENTION_OPTIONS", {}), errors)


def read_policies(
    errors: ConfigErrors, retention: object = None, only: object = None
) -> list[Policy]:
    return select_policies(policies_in_force(errors, retention)[1], only, errors)


def policies_in_force(
    errors: ConfigErrors, retention: object, ages: TenantAges | None = None
) -> tuple[list[Policy], list[Policy]]:
    """The standing policies, and those that a call with this `retention` carries out."""
    ages = ages or TenantAges.here()
    parsed = parse_policies(
        ages.apply(getattr(settings, "RETENTION", {}), "RETENTION", errors), errors
    )
    if retention is None:
        standing = on_each_database(parsed)
        return standing, standing
    called = parse_policies(ages.apply(retention, "retention", errors), errors, standing=parsed)
    both = on_each_database([*parsed, *called])  # together, since they refer to each other
    return [each for each in both if not each.one_off], [each for each in both if each.one_off]


def select_policies(policies: list[Policy], only: object, errors: ConfigErrors) -> list[Policy]:
    # A policy with a fault is missing from the list, so `only` cannot be judged against it.
    if only is not None and not any(errors):
        with errors.at("only"):
            return _selected(policies, values.texts(only))
    return policies


def standing_policies(only: Sequence[str] | None = None) -> list[Policy]:
    """For showing, not for pruning: it leaves out a policy that the models make unreadable."""
    errors = ConfigErrors()
    policies = read_policies(errors, only=only)
    if only is None:
        errors.raise_if_malformed()
    else:
        errors.raise_if_any()
    return policies


def _addresses(policy: Policy) -> tuple[str, ...]:
    return policy.domain, policy.table_name, policy.name


def _labels(policy: Policy) -> tuple[str, ...]:
    label = policy.model._meta.label
    return label, f"{label}.{policy.rule}" if policy.rule else label


def _selected(policies: Sequence[Policy], names: Sequence[str]) -> list[Policy]:
    chosen: set[Policy] = set()
    for name in names:
        named = [each for each in policies if fold(name) in map(fold, _addresses(each))]
        named = named or [each for each in policies if fold(name) in map(fold, _labels(each))]
        if not named:
            known = [spelling for each in policies for spelling in _addresses(each)]
            message = _("No policy is named `%s`.") % name
            raise ConfigError(Code.UNKNOWN_TABLE, message, suggest(name, known))
        chosen.update(named)
    return [policy for policy in policies if policy in chosen]
