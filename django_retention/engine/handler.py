"""Sees one table through a call: admission, its lease, its indexes, its batches and its end."""

import time
from contextlib import suppress
from functools import partial

from django_retention.backends import backend_for
from django_retention.backends.base import Busy
from django_retention.engine.budget import Budget
from django_retention.engine.job import Job
from django_retention.engine.loop import Loop
from django_retention.engine.pacing import Rate, is_open
from django_retention.engine.patience import patiently
from django_retention.engine.planning import open_pruner
from django_retention.engine.run import Run
from django_retention.engine.workers import Workers
from django_retention.reasons import Reason

SECONDS_ALONE = 0.02  # a table that needs no longer is not worth more connections


class Handler:
    """A failure in any step fails this table alone."""

    def __init__(self, run: Run, job: Job, rate: Rate, workers: Workers) -> None:
        self.job = job
        self.loop: Loop | None = None  # once there is something to do
        self.indexing_seconds = 0.0
        self._run = run
        self._rate = rate
        self._workers = workers

    def move_here(self) -> None:
        """Onto this thread's connection."""
        job = self.job
        with self._run.failing(job):
            job.pruner = job.pruner and open_pruner(self._run, job.pruner.plan)

    def index(self) -> None:
        with self._run.failing(self.job):
            if self._admit() and self._claim() and not self._ensure_indexes():
                cancelled = self._run.cancel.is_set()
                self.job.reason = Reason.CANCELLED if cancelled else Reason.NO_INDEX

    def start(self) -> None:
        run, job = self._run, self.job
        with run.failing(job):
            if not is_open(run.options.window):
                job.reason = job.reason or Reason.WINDOW
            if not self._admit() or job.pruner is None:
                return
            if self._is_idle():
                job.started = True
            elif self._claim():
                if job.policy.create_index and not run.options.dry_run:
                    began = time.monotonic()
                    self._ensure_indexes()
                    self.indexing_seconds = time.monotonic() - began
                for watcher in run.watchers:
                    watcher.table_started(job)
                self.loop = Loop(run, job, job.pruner, Budget(job, run.options), self._rate)

    def advance(self, until: float, *, from_the_start: bool) -> None:
        if self.loop is None:
            return
        began = time.monotonic()
        with self._run.failing(self.job):
            if from_the_start:
                self.loop.pruner.rewind()
            self.job.reason = self._advance(self.loop, until)
        self.job.seconds += time.monotonic() - began

    def finish(self) -> None:
        if not self.job.finished:
            self.job.finished = True
            self.job.name_keepers()
            for watcher in self._run.watchers:
                with self._run.failing(self.job):
                    watcher.table_finished(self.job)

    def _admit(self) -> bool:
        job = self.job
        if self._run.cancel.is_set():
            job.reason = job.reason or Reason.CANCELLED
        try:
            for watcher in self._run.watchers:
                job.reason = job.reason or self._run.patiently(partial(watcher.admit, job))
        except Busy:
            job.reason = self._run.why_not_waiting()
        return job.reason is None

    def _is_idle(self) -> bool:
        """Most calls find nothing to do, and should not pay for a lease."""
        if self.job.pruner and not self._run.options.dry_run:
            with suppress(Busy):
                return self.job.pruner.is_idle()
        return False

    def _claim(self) -> bool:
        job = self.job
        for watcher in self._run.watchers:
            job.reason = job.reason or watcher.claim(job)
        job.started = job.reason is None
        return job.started

    def _ensure_indexes(self) -> bool:
        # In a user's TestCase a build would fail on PostgreSQL, and commit the test on MySQL.
        if (pruner := self.job.pruner) is None or backend_for(self.job.alias).in_test_case:
            return True
        return patiently(lambda: pruner.ensure_indexes(self._run.cancel), self._run.cancel)

    def _advance(self, loop: Loop, until: float) -> Reason | None:
        run, job = self._run, self.job
        if self._workers.count == 1 or backend_for(job.alias).one_writer_at:
            return loop.advance(until)
        reason = loop.advance(min(until, time.monotonic() + SECONDS_ALONE))
        if reason not in {Reason.MAX_DURATION, Reason.REPLICA_LAG} or time.monotonic() >= until:
            return reason

        def take_part() -> None:
            with run.failing(job), suppress(Busy):
                pruner = open_pruner(run, loop.pruner.plan)
                join(pruner)
                Loop(run, job, pruner, loop.budget, self._rate).advance(until)
                job.notices.extend([each for each in pruner.notices if each not in job.notices])

        if shared := loop.pruner.share():
            join = shared
            self._workers.swarm(take_part)
            loop.pruner.rewind()
        return loop.advance(until)
