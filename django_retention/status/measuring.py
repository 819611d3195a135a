"""What one policy's table holds now. Every query has a time limit, and none counts a big table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from time import monotonic

from django_retention.backends.base import Estimate, Outlook, Pruner
from django_retention.backends.pinning import target_of
from django_retention.backends.rehearsal import Rehearsal
from django_retention.backends.rows.pruner import RowPruner
from django_retention.config.faults import Faults
from django_retention.config.options import Options
from django_retention.config.policies import Policy
from django_retention.engine.cancel import Cancel
from django_retention.engine.job import Job
from django_retention.engine.planning import Planner
from django_retention.engine.run import Run
from django_retention.history.holds import Holds
from django_retention.plan.expiry import anchor_moment
from django_retention.plan.plans import Guard, Plan
from django_retention.plan.schedule import Schedule
from django_retention.plan.target import Target
from django_retention.status.databases import inspector_for
from django_retention.status.grace import set_back


@dataclass(frozen=True, kw_only=True)
class Limits:
    """In seconds."""

    lookup: float  # for a query whose cost does not grow with the table
    search: float  # for one that may have to pass over many rows
    total: float
    scans: bool  # whether to search a large table that has no index


@dataclass(kw_only=True)
class Measurement:
    """What could not be found in time is `None`."""

    cutoff: datetime
    target: Target | None = None
    backlog: Estimate | None = None  # expired rows, with those that are protected or held
    oldest: datetime | None = None
    empty: bool = False  # no row that the policy will ever apply to
    overdue: bool | None = None
    indexed: bool | None = None
    self_pruning: bool | None = False  # a TTL index is deleting, whatever runners do
    absent: bool = False  # an optional table that this database does not have
    error: str | None = None
    notices: list[str] = field(default_factory=list)


class Measurer:
    """Measures the tables of one database, on one thread."""

    def __init__(
        self, alias: str, schedule: Schedule, grace: timedelta, limits: Limits, *, has_history: bool
    ) -> None:
        self.inspector = inspector_for(alias)
        self.grace = grace
        self.limits = limits
        self._holds = Holds() if has_history else None
        self._rehearsal = Rehearsal([])  # makes each pruner a dry one
        cancel = Cancel()
        cancel.set()  # so that planning does not wait for a lock
        run = Run(options=Options(dry_run=True), cancel=cancel, schedule=schedule)
        self._planner = Planner(run, Faults())

    def measure(self, policy: Policy, found: Measurement) -> None:
        """Fills `found` fact by fact, so that a slow step loses only its own."""
        try:
            self._measure(policy, found)
        except Exception as error:
            if not self.inspector.gave_up(error):
                found.error = describe(error)
            self.inspector.backend.recover()

    def _measure(self, policy: Policy, found: Measurement) -> None:
        with self.inspector.time_limit(self.limits.lookup):
            found.self_pruning = self.inspector.prunes_itself(policy.model._meta.db_table)
            found.target = target_of(policy.alias)
            job, plan = self._plan(policy)
            if plan is None:
                found.absent = job.reason is None
                return
            pruner = job.pruner = self.inspector.backend.pruner(plan, self._rehearsal)
            # Verifying an epoch may search the table, and a row pruner can estimate without.
            searches = policy.epoch and isinstance(pruner, RowPruner)
            if not searches:
                pruner.verify()
                _estimate(pruner, found)
        if searches:
            self._try(pruner.verify)
            with self.inspector.time_limit(self.limits.lookup):
                _estimate(pruner, found)
        if (
            self.limits.scans
            or found.indexed is not False
            or (found.backlog and found.backlog.exact)
        ):
            self._try(lambda: self._find_oldest(plan, found))
        if self._holds:
            held = self._holds.holds(job)
            if _nothing_before(plan.expiry.cutoff - self.grace, found):
                found.overdue = False
            else:
                self._try(lambda: self._find_overdue(plan, held, found))

    def close(self) -> None:
        self._rehearsal.close()

    def _plan(self, policy: Policy) -> tuple[Job, Plan | None]:
        faults = self._planner.faults = Faults()
        jobs = self._planner.static_jobs([policy])
        faults.raise_if_any()
        plan = self._planner.plan(jobs[0])
        faults.raise_if_any()
        if jobs[0].error:
            raise jobs[0].error
        return jobs[0], plan

    def _try(self, search: Callable[[], None]) -> None:
        try:
            with self.inspector.time_limit(self.limits.search):
                search()
        except Exception as error:
            if not self.inspector.gave_up(error):
                raise

    def _find_oldest(self, plan: Plan, found: Measurement) -> None:
        value = self.inspector.lowest_anchor(plan)
        found.empty = value is None
        found.oldest = None if value is None else anchor_moment(plan.policy, value)

    def _find_overdue(self, plan: Plan, held: Sequence[Guard], found: Measurement) -> None:
        """Whether a call made one grace period ago would still find something to delete."""
        end = monotonic() + self.limits.search
        pruner: Pruner = self.inspector.backend.pruner(set_back(plan, self.grace), self._rehearsal)
        pruner.verify()
        pruner.hold(held)
        outlook = Outlook.FINISHED if _nothing_before(pruner.cutoff, found) else pruner.look(1)
        while outlook is Outlook.SEARCHING and monotonic() < end:
            outlook = pruner.look(1)
        if outlook is not Outlook.SEARCHING:
            found.overdue = outlook is not Outlook.FINISHED


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip()


def _estimate(pruner: Pruner, found: Measurement) -> None:
    found.cutoff, found.notices = pruner.cutoff, pruner.notices
    found.backlog = pruner.estimate()
    if isinstance(pruner, RowPruner):
        found.indexed = pruner.store.indexed


def _nothing_before(moment: datetime, found: Measurement) -> bool:
    return found.empty or (found.oldest is not None and found.oldest > moment)
