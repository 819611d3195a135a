"""A call from start to end. Each thread takes its share of the tables in turn.

A turn lasts an equal part of the time that is left. A table gets another if its time ran out, or
if it skipped rows that another table's deletes may have freed since.
"""

import time
from collections.abc import Sequence
from contextlib import ExitStack

from django_retention.config.errors import ConfigErrors
from django_retention.config.policies import Policy
from django_retention.engine.planning import planned
from django_retention.engine.run import Run
from django_retention.engine.table import TableRunner
from django_retention.engine.workers import Workers
from django_retention.reasons import Reason

SHORTEST_ROUND_SECONDS = 0.01


def carry_out(
    run: Run, policies: Sequence[Policy], errors: ConfigErrors, *, indexes_only: bool = False
) -> None:
    for gate in run.gates:
        gate.before_planning(run)
    with planned(run, policies, errors), ExitStack() as stack:
        workers = Workers(run)
        for gate in run.gates:
            gate.check(run)
        for observer in run.observers:
            observer.run_started(run)
            stack.callback(observer.run_finished, run)
        schedulers = [Scheduler(run, share, workers, indexes_only) for share in workers.shares]
        with workers.threads() as start:
            for scheduler in schedulers[1:]:
                start(scheduler.run_on_new_thread)
            for scheduler in schedulers[:1]:
                scheduler.run()


class Scheduler:
    def __init__(
        self, run: Run, tables: list[TableRunner], workers: Workers, indexes_only: bool
    ) -> None:
        self._tables = tables
        self._workers = workers
        self._indexes_only = indexes_only
        self._deadline = run.deadline
        # For each table, the batches of those that may free its rows, when its last turn began.
        self._seen: dict[TableRunner, int] = {}

    def run_on_new_thread(self) -> None:
        for table in self._tables:
            if table.pruner:
                with table.isolated():
                    table.connect()
        self.run()

    def run(self) -> None:
        try:
            if self._indexes_only:
                self._index()
            else:
                self._take_turns()
        finally:
            for table in self._tables:
                if not table.finished:
                    table.stop(Reason.CANCELLED)
                    table.finish()
            self._workers.release()

    def _index(self) -> None:
        for table in self._tables:
            table.index()
            table.finish()

    def _take_turns(self) -> None:
        due = self._tables
        while due:
            for position, table in enumerate(due):
                self._take_turn(table, sharers=len(due) - position)
                if not self._is_due(table) and not self._may_become_due(table):
                    table.finish()
            due = [table for table in self._tables if not table.finished and self._is_due(table)]
            if time.monotonic() + SHORTEST_ROUND_SECONDS >= self._deadline:
                for table in due:
                    table.stop(Reason.MAX_DURATION)
                break
        for table in self._tables:
            table.finish()

    def _take_turn(self, table: TableRunner, sharers: int) -> None:
        if not table.has_work:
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
