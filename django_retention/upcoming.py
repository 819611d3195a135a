"""`expiring()`: the rows that the standing policy will have let go by some time."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

from django.db.models import Model, Q, QuerySet
from django.utils.translation import gettext as _

from django_retention.backends import backend_for
from django_retention.backends.pinning import target_of
from django_retention.config.ages import Age, read_age
from django_retention.config.errors import Code, ConfigError, ConfigErrors, listing
from django_retention.config.names import fold
from django_retention.config.policies import Policy
from django_retention.config.settings import read_policies, select_policies
from django_retention.config.tables import concrete
from django_retention.config.types import Duration
from django_retention.plan.listed import Listed
from django_retention.plan.plans import Plan
from django_retention.plan.schedule import Schedule, is_available
from django_retention.rows.base import Setup
from django_retention.rows.dry_run import DryRunState
from django_retention.rows.pruner import RowPruner


def expiring(policy: str | type[Model], within: Duration = "0s") -> QuerySet[Any]:
    """Without those that a hold, a protector or another policy keeps now. See docs/rules.md."""
    name = policy if isinstance(policy, str) else policy._meta.label
    errors = ConfigErrors()
    standing = read_policies(errors)
    named = select_policies(standing, [name], errors)
    with errors.at("within"):
        if not isinstance(ahead := read_age(within), Age):
            raise ConfigError(
                Code.DURATION, _("Not a length of time."), _('Write one such as "30d".')
            )
    errors.raise_if_any()
    alias, schedule = named[0].alias, Schedule(standing)
    backend, target = backend_for(alias), target_of(alias)
    named = [each for each in named if is_available(each.declaration, backend)] or named[:1]
    if len(models := {concrete(each.model) for each in named}) > 1:
        message = _("`%s` names several tables.") % name
        raise ConfigError(
            Code.UNKNOWN_TABLE,
            message,
            _("Name one of %s.") % listing(dict.fromkeys(each.table_name for each in named)),
        )
    then = ahead.due_at(schedule.now(target, backend))
    due = Q(pk__in=[])
    for rule in filter(lambda each: _lets_go(each, name), named):
        plan = schedule.plan(rule, target, backend, then)
        due |= plan.expiry.condition & plan.expiry.scan & _not_kept(plan)
    rows: QuerySet[Any] = QuerySet(models.pop(), using=alias)
    return rows.filter(due)


def _lets_go(rule: Policy, name: str) -> bool:
    """A rule that anonymises counts only when it is asked for."""
    asked = rule.rule is None or fold(name).endswith(fold(f".{rule.rule}"))
    return not rule.is_forever and (asked or not rule.anonymize)


def _not_kept(plan: Plan) -> Q:
    if not (keys := list(_kept(plan))):
        return Q()
    return ~(Listed.of(keys) if all(isinstance(key, int) for key in keys) else Q(pk__in=keys))


def _kept(plan: Plan) -> Iterator[Any]:
    from django_retention.holds.gate import Holds  # imports models

    held = Holds().guards(plan)
    with closing(DryRunState([])) as dry_run:
        by_rows = replace(plan, policy=replace(plan.policy, strategy="rows"))
        pruner = backend_for(plan.alias).pruner(by_rows, Setup(holds=lambda: held, dry_run=dry_run))
        assert isinstance(pruner, RowPruner)
        pruner.verify()
        yield from pruner.kept()
