"""Takes a call's tables in turn, and shares its time between them."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from django_retention.backends import backend_for
from django_retention.backends.base import Busy
from django_retention.config.faults import Faults
from django_retention.config.policies import Policy
from django_retention.engine.job import Job
from django_retention.engine.loop import Loop
from django_retention.engine.patience import patiently
from django_retention.engine.planning import planned
from django_retention.engine.run import Run
from django_retention.results import Reason

SHORTEST_ROUND_SECONDS = 0.01


def prune_tables(run: Run, policies: Sequence[Policy], faults: Faults) -> None:
    _execute(run, policies, faults, _Runner.prune)


def index_tables(run: Run, policies: Sequence[Policy], faults: Faults) -> None:
    _execute(run, policies, faults, _Runner.index)


def _execute(
    run: Run, policies: Sequence[Policy], faults: Faults, work: Callable[["_Runner"], None]
) -> None:
    runner = _Runner(run)
    with planned(run, policies, faults), ExitStack() as stack:
        for watcher in run.watchers:
            watcher.run_started(run)
            stack.callback(watcher.run_finished, run)
        try:
            work(runner)
        finally:
            for job in run.jobs:
                if not job.finished:
                    job.reason = job.reason or Reason.CANCELLED
                    runner.finish(job)


class _Runner:
    def __init__(self, run: Run) -> None:
        self.run = run
        duration = run.options.max_duration
        self.deadline = (
            math.inf if duration is None else time.monotonic() + duration.total_seconds()
        )
        self.loops: dict[Job, Loop] = {}
        # For a table with skipped rows: the batches of those that may free them, when it began.
        self.seen: dict[Job, int] = {}

    def index(self) -> None:
        for job in self.run.jobs:
            with self._failing(job):
                if self._admit(job) and not self._ensure_indexes(job):
                    cancelled = self.run.cancel.is_set()
                    job.reason = Reason.CANCELLED if cancelled else Reason.NO_INDEX
            self.finish(job)

    def prune(self) -> None:
        due = list(self.run.jobs)
        while due:
            for position, job in enumerate(due):
                self._take_turn(job, sharers=len(due) - position)
                if not self._is_due(job) and not self._may_become_due(job):
                    self.finish(job)
            due = [job for job in self.run.jobs if not job.finished and self._is_due(job)]
            if time.monotonic() + SHORTEST_ROUND_SECONDS >= self.deadline:
                for job in due:
                    job.reason = Reason.MAX_DURATION
                break
        for job in self.run.jobs:
            self.finish(job)

    def finish(self, job: Job) -> None:
        if not job.finished:
            job.finished = True
            for watcher in self.run.watchers:
                with self._failing(job):
                    watcher.table_finished(job)

    def _take_turn(self, job: Job, sharers: int) -> None:
        with self._failing(job):
            if job not in self.loops and not self._start(job):
                return
            loop = self.loops[job]
            if self._was_freed(job):
                loop.pruner.rewind()
            self.seen[job] = sum(other.batches for other in self._freers(job))
            began = time.monotonic()
            try:
                job.reason = loop.advance(until=began + (self.deadline - began) / sharers)
            finally:
                job.seconds += time.monotonic() - began

    def _start(self, job: Job) -> bool:
        if not self._admit(job) or job.pruner is None:
            return False
        if job.policy.create_index and not self.run.options.dry_run:
            began = time.monotonic()
            self._ensure_indexes(job)
            self.deadline += time.monotonic() - began
        self.loops[job] = Loop(self.run, job, job.pruner)
        for watcher in self.run.watchers:
            watcher.table_started(job)
        return True

    def _admit(self, job: Job) -> bool:
        if self.run.cancel.is_set():
            job.reason = job.reason or Reason.CANCELLED
        for watcher in self.run.watchers:
            job.reason = job.reason or watcher.admit(job)
        job.started = job.reason is None
        return job.started

    def _ensure_indexes(self, job: Job) -> bool:
        # In a user's TestCase a build would fail on PostgreSQL, and commit the test on MySQL.
        if (pruner := job.pruner) is None or backend_for(job.alias).in_test_case:
            return True
        return patiently(lambda: pruner.ensure_indexes(self.run.cancel), self.run.cancel)

    def _freers(self, job: Job) -> list[Job]:
        return [
            other
            for other in self.run.jobs
            if other is not job
            and other.pruner
            and job.pruner
            and other.pruner.plan.may_free(job.pruner.plan)
        ]

    def _was_freed(self, job: Job) -> bool:
        return bool(job.skipped) and self.seen[job] < sum(o.batches for o in self._freers(job))

    def _is_due(self, job: Job) -> bool:
        if job not in self.loops:
            return False
        if job.reason is Reason.MAX_DURATION:
            return True
        return job.reason is None and self._was_freed(job)

    def _may_become_due(self, job: Job) -> bool:
        waiting = job.reason is None and bool(job.skipped)
        return waiting and any(not other.finished for other in self._freers(job))

    @contextmanager
    def _failing(self, job: Job) -> Iterator[None]:
        try:
            yield
        except Busy:
            job.reason = Reason.CANCELLED if self.run.cancel.is_set() else Reason.LOCKED
        except Exception as error:
            job.fail(error)
            backend_for(job.alias).recover()
