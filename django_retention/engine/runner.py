"""Takes a call's tables in turn, and shares its time between them."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from django_retention.backends import backend_for
from django_retention.backends.base import Busy
from django_retention.config.faults import Faults
from django_retention.config.policies import Policy
from django_retention.engine.budget import Budget
from django_retention.engine.job import Job
from django_retention.engine.loop import Loop
from django_retention.engine.pacing import Rate, is_open
from django_retention.engine.patience import patiently
from django_retention.engine.planning import open_pruner, planned
from django_retention.engine.run import Run
from django_retention.engine.workers import Workers
from django_retention.results import Reason

SHORTEST_ROUND_SECONDS = 0.01
SECONDS_ALONE = 0.02  # a table that needs no longer is not worth more connections


def prune_tables(run: Run, policies: Sequence[Policy], faults: Faults) -> None:
    _execute(run, policies, faults, _Runner.prune)


def index_tables(run: Run, policies: Sequence[Policy], faults: Faults) -> None:
    _execute(run, policies, faults, _Runner.index)


def _execute(
    run: Run, policies: Sequence[Policy], faults: Faults, work: Callable[["_Runner"], None]
) -> None:
    duration = run.options.max_duration
    deadline = math.inf if duration is None else time.monotonic() + duration.total_seconds()
    rate = Rate(run.options.max_rows_per_second)
    planner = threading.current_thread()
    with planned(run, policies, faults), ExitStack() as stack:
        for watcher in run.watchers:
            watcher.run_started(run)
            stack.callback(watcher.run_finished, run)
        workers = Workers(run.options.workers, run.jobs, run.cancel)

        def work_on(jobs: list[Job]) -> None:
            runner = _Runner(run, jobs, deadline, rate, workers)
            try:
                if threading.current_thread() is not planner:
                    runner.move_here()
                work(runner)
            finally:
                for job in jobs:
                    if not job.finished:
                        job.reason = job.reason or Reason.CANCELLED
                        runner.finish(job)

        workers.run_shares(work_on)


@dataclass
class _Runner:
    """One thread's share of the tables."""

    run: Run
    jobs: list[Job]
    deadline: float
    rate: Rate
    workers: Workers
    loops: dict[Job, Loop] = field(default_factory=dict)
    # The batches of the tables that may free a job's rows, when its last turn began.
    seen: dict[Job, int] = field(default_factory=dict)

    def move_here(self) -> None:
        for job in self.jobs:
            with self._failing(job):
                job.pruner = job.pruner and open_pruner(self.run, job.pruner.plan)

    def index(self) -> None:
        for job in self.jobs:
            with self._failing(job):
                if self._admit(job) and not self._ensure_indexes(job):
                    cancelled = self.run.cancel.is_set()
                    job.reason = Reason.CANCELLED if cancelled else Reason.NO_INDEX
            self.finish(job)

    def prune(self) -> None:
        due = list(self.jobs)
        while due:
            for position, job in enumerate(due):
                self._take_turn(job, sharers=len(due) - position)
                if not self._is_due(job) and not self._may_become_due(job):
                    self.finish(job)
            due = [job for job in self.jobs if not job.finished and self._is_due(job)]
            if time.monotonic() + SHORTEST_ROUND_SECONDS >= self.deadline:
                for job in due:
                    job.reason = Reason.MAX_DURATION
                break
        for job in self.jobs:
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
                job.reason = self._advance(loop, until=began + (self.deadline - began) / sharers)
            finally:
                job.seconds += time.monotonic() - began

    def _advance(self, loop: Loop, until: float) -> Reason | None:
        job = loop.job
        if self.workers.count == 1 or backend_for(job.alias).one_writer_at:
            return loop.advance(until)
        reason = loop.advance(min(until, time.monotonic() + SECONDS_ALONE))
        if reason not in {Reason.MAX_DURATION, Reason.REPLICA_LAG} or time.monotonic() >= until:
            return reason

        def take_part() -> None:
            with self._failing(job), suppress(Busy):
                pruner = open_pruner(self.run, loop.pruner.plan)
                join(pruner)
                Loop(self.run, job, pruner, loop.budget, self.rate).advance(until)
                job.notices.extend([each for each in pruner.notices if each not in job.notices])

        if shared := loop.pruner.share():
            join = shared
            self.workers.swarm(take_part)
            loop.pruner.rewind()
        return loop.advance(until)

    def _start(self, job: Job) -> bool:
        if not is_open(self.run.options.window):
            job.reason = job.reason or Reason.WINDOW
        if not self._admit(job) or job.pruner is None:
            return False
        if job.policy.create_index and not self.run.options.dry_run:
            began = time.monotonic()
            self._ensure_indexes(job)
            self.deadline += time.monotonic() - began
        budget = Budget(job, self.run.options)
        self.loops[job] = Loop(self.run, job, job.pruner, budget, self.rate)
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
            for other in self.jobs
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
