"""The status of every policy: the one source of the page and the command."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.utils.translation import gettext as _

from django_retention.config.errors import ConfigErrors
from django_retention.config.policies import Policy
from django_retention.config.settings import read_options, read_policies
from django_retention.history.controls import EVERYTHING, pause_of
from django_retention.history.db import bare
from django_retention.history.reading import runs_at
from django_retention.models import Hold
from django_retention.plan.relations import unit_tables
from django_retention.status.activity import Activity, read_activity
from django_retention.status.measuring import Limits, measure_tables
from django_retention.status.tables import State, TableStatus, describe_pause

PAGE = Limits(lookup=1, search=0.1, total=2, scans=False)
COMMAND = Limits(lookup=10, search=30, total=120, scans=True)


@dataclass(frozen=True, kw_only=True)
class Report:
    tables: list[TableStatus]
    activity: Activity
    enabled: bool
    refusals: list[str]  # faults in the settings that did not stop start-up

    @property
    def by_state(self) -> list[tuple[State, list[TableStatus]]]:
        groups = {state: [each for each in self.tables if each.state is state] for state in State}
        return [(state, tables) for state, tables in groups.items() if tables]

    @property
    def error(self) -> str | None:
        error = self.activity.error
        return error and _("Runs, pauses and holds cannot be read. %s") % error

    @property
    def paused(self) -> bool:
        return EVERYTHING in self.activity.live.pauses

    @property
    def remarks(self) -> list[str]:
        remarks = [] if self.enabled else [_("RETENTION_OPTIONS has disabled all runs.")]
        remarks += self.refusals
        if self.paused:
            remarks.append(describe_pause(self.activity.live.pauses[EVERYTHING]))
        return remarks

    @property
    def problems(self) -> list[str]:
        named = [f"{each.label}: {text}" for each in self.tables for text in each.problems]
        if not (self.tables or self.refusals):
            named.append(_("RETENTION has no policy, so nothing is being pruned."))
        return [*filter(None, [self.error]), *self.refusals, *named]


def build_report(
    policies: Sequence[Policy],
    limits: Limits,
    *,
    grace: timedelta | None = None,
    reached: Collection[str] = (),
) -> Report:
    errors = ConfigErrors()
    read_policies(errors)
    options = read_options(errors)
    errors.raise_if_malformed()
    refusals = [_("Every prune is refused. %s") % f"{path}: {why}" for path, why in errors]
    grace = options.grace if grace is None else grace
    activity = read_activity(policies, limits.total, reached)
    measured = measure_tables(
        policies, grace=grace, limits=limits, has_history=not activity.error, reached=reached
    )
    # One key may name a table in each of several layouts, of which a database has only some.
    present = Counter(policy.name for policy in policies if not measured[policy].absent)
    shown = [each for each in policies if not (measured[each].absent and present[each.name])]
    names = Counter(policy.name for policy in shown)
    tables = [
        TableStatus(
            policy=policy,
            label=policy.name + f" ({policy.model._meta.db_table})" * (names[policy.name] > 1),
            measured=measured[policy],
            runs=runs_at(measured[policy].target, policy, activity.recent.get(policy, [])),
            pause=pause_of(policy, activity.live.pauses, measured[policy].target),
            holds=_holds_on(policy, activity.holds),
            grace=grace,
            enabled=options.enabled,
        )
        for policy in shown
    ]
    return Report(tables=tables, activity=activity, enabled=options.enabled, refusals=refusals)


def _holds_on(policy: Policy, holds: Sequence[Hold]) -> list[Hold]:
    if not holds:
        return []
    tables = {bare(table.name) for table in unit_tables(policy)}
    return [hold for hold in holds if bare(hold.table) in tables]
