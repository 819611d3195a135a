"""A call from start to end.

Each thread has a share of the tables that are where the caller is. It then takes tenants from a
queue that all threads share, in the order of who has waited longest. A share or a tenant gets an
equal part of the time that is left, and if it is unfinished, more once all have had a part.

Within that part the tables take equal turns. A table gets another if its time ran out, or if it
skipped rows that another table's deletes may have freed since.
"""

import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from django_retention.backends.pinning import Route, pinned
from django_retention.config.errors import ConfigErrors
from django_retention.engine.coverage import Coverage, ExpiredRows, Tenant
from django_retention.engine.limits import is_open
from django_retention.engine.planning import in_order, planned
from django_retention.engine.run import Run
from django_retention.engine.table import TableRunner
from django_retention.engine.workers import Workers
from django_retention.reasons import BOUNDS, Reason

SHORTEST_ROUND_SECONDS = 0.01
# Planning a tenant takes time, so a call with many of them serves fewer, each for at least this.
SHORTEST_PART_SECONDS = 1.0
FEWEST_PARTS = 10

Waiting = tuple[Tenant, list[TableRunner]]


def carry_out(
    run: Run, coverage: Coverage, errors: ConfigErrors, *, indexes_only: bool = False
) -> None:
    for gate in run.gates:
        gate.before_planning(run)
    with planned(run, coverage, errors), ExitStack() as stack:
        here = list(run.tables)
        queue = deque(_tenants_with_work(run, coverage.tenants, indexes_only))
        workers = Workers(run, here, len(queue))
        for gate in run.gates:
            gate.check(run)
        for observer in run.observers:
            observer.run_started(run)
            stack.callback(observer.run_finished, run)
        stack.callback(_skip_the_rest, run)
        serve = partial(_serve, run, queue, workers, indexes_only)
        with workers.threads() as start:
            for share in workers.shares[1:]:
                start(partial(serve, share, connects=True))
            for share in workers.shares[:1]:
                serve(share, connects=False)


def _tenants_with_work(run: Run, tenants: Sequence[Tenant], everyone: bool) -> Iterator[Waiting]:
    """Adds their tables to the run. Those that one count shows to be idle are done at once."""
    halfway, found = (time.monotonic() + run.deadline) / 2, False
    expired = ExpiredRows(run.host_time, most=1)
    for position, tenant in enumerate(tenants):
        tables = [TableRunner(run, p, tenant) for p in tenant.policies if not p.is_forever]
        run.tables += tables
        if _is_over(run, halfway if found else run.deadline if position else math.inf):
            continue
        counts = {} if everyone else expired.count(tenant, tenant.policies)
        for table in tables:
            if counts.get(table.policy) == 0:
                table.skip(None)
        if tables := [table for table in tables if not table.finished]:
            found = True
            yield tenant, tables


def _is_over(run: Run, end: float) -> bool:
    return run.cancel.is_set() or not is_open(run.options.window) or time.monotonic() >= end


def _skip_the_rest(run: Run) -> None:
    late = Reason.MAX_DURATION if is_open(run.options.window) else Reason.WINDOW
    for table in run.tables:
        if table.was_left_out:
            table.skip(Reason.CANCELLED if run.cancel.is_set() else late)


def _serve(
    run: Run,
    queue: deque[Waiting],
    workers: Workers,
    indexes_only: bool,
    share: list[TableRunner],
    *,
    connects: bool,
) -> None:
    """One thread's work."""
    for table in share if connects else ():
        if table.pruner:
            with table.isolated():
                table.connect()
    shortest = min(SHORTEST_PART_SECONDS, (run.deadline - run.began) / FEWEST_PARTS)
    unfinished = [Scheduler(run, share, workers, indexes_only)]
    part, visited = unfinished[0], False
    try:
        while True:
            now, sharers = time.monotonic(), len(unfinished) + len(queue) / len(workers.shares)
            length = max((run.deadline - now) / math.ceil(sharers), shortest)
            if not part.advance(min(now + length, run.deadline)):
                unfinished.remove(part)
                part.end()
            # Every call serves one tenant, however short it is.
            if not _is_over(run, run.deadline if visited else math.inf):
                with suppress(IndexError):
                    part, visited = Visit(run, *queue.popleft(), workers, indexes_only), True
                    unfinished.append(part)
                    continue
            if not unfinished or time.monotonic() + SHORTEST_ROUND_SECONDS >= run.deadline:
                break
            part = min(unfinished, key=lambda each: each.seconds)
        while unfinished:
            unfinished.pop().end()
    finally:
        for part in unfinished:
            part.end(Reason.CANCELLED)
        workers.release()


class Scheduler:
    """The turns of tables that may depend on each other, on one thread."""

    def __init__(
        self, run: Run, tables: list[TableRunner], workers: Workers, indexes_only: bool
    ) -> None:
        self._run = run
        self._tables = self._due = tables
        self._workers = workers
        self._indexes_only = indexes_only
        self._deadline = run.deadline
        # For each table, the batches of those that may free its rows, when its last turn began.
        self._seen: dict[TableRunner, int] = {}

    @property
    def seconds(self) -> float:
        return sum(table.seconds for table in self._tables)

    def advance(self, until: float) -> bool:
        """Whether there is more to do."""
        self._deadline = until
        while self._due:
            for position, table in enumerate(self._due):
                self._take_turn(table, sharers=len(self._due) - position)
                if not self._is_due(table) and not self._may_become_due(table):
                    table.finish()
            self._due = [t for t in self._tables if not t.finished and self._is_due(t)]
            if time.monotonic() + SHORTEST_ROUND_SECONDS >= self._deadline:
                break
        return bool(self._due)

    def end(self, reason: Reason | None = None) -> None:
        for table in self._tables:
            if not table.finished:
                table.stop(reason or (Reason.MAX_DURATION if table in self._due else None))
                table.finish()

    def _take_turn(self, table: TableRunner, sharers: int) -> None:
        if self._indexes_only:
            table.index()
        elif not table.has_work:
            # Its units would otherwise take, in one transaction, the children that are left.
            for other in self._freers(table):
                assert other.plan is not None
                assert table.plan is not None
                if other.reason in BOUNDS and other.plan.drains(table.plan):
                    table.stop(other.reason)
            table.start()
            self._deadline += table.indexing_seconds
        if table.has_work:
            freed = self._was_freed(table)
            self._seen[table] = self._freeing_batches(table)
            now = time.monotonic()
            table.advance(
                now + (self._deadline - now) / sharers, self._workers, from_the_start=freed
            )

    def _is_due(self, table: TableRunner) -> bool:
        if table.reason is None:
            return self._was_freed(table)
        return table.has_work and table.reason is Reason.MAX_DURATION

    def _may_become_due(self, table: TableRunner) -> bool:
        waiting = table.reason is None and bool(table.skipped)
        return waiting and any(not other.finished for other in self._freers(table))

    def _was_freed(self, table: TableRunner) -> bool:
        waiting = table in self._seen and bool(table.skipped)
        return waiting and self._seen[table] < self._freeing_batches(table)

    def _freeing_batches(self, table: TableRunner) -> int:
        return sum(other.batches for other in self._freers(table))

    def _freers(self, table: TableRunner) -> list[TableRunner]:
        return [
            other
            for other in self._tables
            if other is not table and other.plan and table.plan and other.plan.may_free(table.plan)
        ]


class Visit(Scheduler):
    """A tenant's tables. They are planned at its first turn, and let go of at its end."""

    def __init__(
        self,
        run: Run,
        tenant: Tenant,
        tables: list[TableRunner],
        workers: Workers,
        indexes_only: bool,
    ) -> None:
        super().__init__(run, tables, workers, indexes_only)
        self._tenant = tenant
        self._route = Route.to(tenant.target)
        self._planning: ExitStack | None = None

    def advance(self, until: float) -> bool:
        with pinned([self._route]):
            if self._planning is None:
                self._planning, all_tables = ExitStack(), self._tables
                planning = in_order(self._run, all_tables, self._tenant.in_force, ConfigErrors())
                self._tables = self._due = self._planning.enter_context(planning)
                for table in all_tables:
                    if table not in self._tables:  # an optional one, in another layout
                        table.skip(None)
            return super().advance(until)

    def end(self, reason: Reason | None = None) -> None:
        with pinned([self._route]), self._planning or ExitStack():
            super().end(reason)
        for table in () if self._run.options.dry_run else self._tables:
            table.release()
