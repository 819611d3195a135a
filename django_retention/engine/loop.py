"""Deletes one table's batches until it is done or something says stop."""

import time

from django_retention.backends.base import Batch, Busy, FailedAfterCommit, Outlook, Pruner
from django_retention.engine.job import Job
from django_retention.engine.patience import Patience
from django_retention.engine.run import Run
from django_retention.engine.sizing import BatchSize
from django_retention.results import Reason

LONGEST_UNWATCHED_SECONDS = 0.25


class Loop:
    def __init__(self, run: Run, job: Job, pruner: Pruner) -> None:
        self.run = run
        self.job = job
        self.pruner = pruner
        self._size = BatchSize(job.policy, run.options)
        self._patience = Patience(run.cancel)
        self._next_batch_at = 0.0

    def advance(self, until: float) -> Reason | None:
        """`None` when no eligible row remains."""
        with self.pruner.session():
            while not (reason := self._interruption()):
                began = time.monotonic()
                try:
                    outlook = self._look()
                    if outlook in {Outlook.FINISHED, Outlook.LOCKED}:
                        return Reason.LOCKED if outlook is Outlook.LOCKED else None
                    # Time never stops a table before its first batch, or rows that stay could
                    # use up every call.
                    if self.job.batches and began >= until:
                        return Reason.MAX_DURATION
                    if outlook is Outlook.READY and (reason := self._bound() or self._step(until)):
                        return reason
                except Busy:
                    self._size.back_off()
                    if not self._patience.back_off(began) and not self.run.cancel.is_set():
                        return Reason.LOCKED
                    if time.monotonic() >= until:
                        return Reason.MAX_DURATION
        return reason

    def _interruption(self) -> Reason | None:
        if self.run.cancel.is_set():
            return Reason.CANCELLED
        return next(filter(None, (each.objection(self.job) for each in self.run.watchers)), None)

    def _look(self) -> Outlook:
        self.pruner.hold([guard for each in self.run.watchers for guard in each.holds(self.job)])
        return self.pruner.look(1 if self._bound() else self._limit())

    def _allowance(self) -> int | None:
        max_rows = self.run.options.max_rows
        return None if max_rows is None else max_rows - self.job.parents

    def _limit(self) -> int:
        allowance = self._allowance()
        return self._size.rows if allowance is None else min(self._size.rows, allowance)

    def _bound(self) -> Reason | None:
        options = self.run.options
        if self._allowance() == 0:
            return Reason.MAX_ROWS
        if options.max_batches is not None and self.job.batches >= options.max_batches:
            return Reason.MAX_BATCHES
        if options.max_duration is not None and not options.max_duration:
            return Reason.MAX_DURATION
        return None

    def _step(self, until: float) -> Reason | None:
        began = time.monotonic()
        if began < self._next_batch_at:
            wait = min(self._next_batch_at, until) - began
            self.run.cancel.wait(min(wait, LONGEST_UNWATCHED_SECONDS))
            return None
        try:
            batch = self.pruner.delete(self._limit(), self._allowance())
        except FailedAfterCommit as failure:
            self._record(failure.batch, time.monotonic() - began)
            raise failure.__cause__ or failure from None
        if batch.deleted:
            self._record(batch, time.monotonic() - began)
        return None

    def _record(self, batch: Batch, seconds: float) -> None:
        self.job.count(batch)
        self._patience.renew()
        self._size.learn(batch.parents, seconds)
        if not self.run.options.dry_run:
            self._next_batch_at = time.monotonic() + self.run.options.pause_ms / 1000
        for watcher in self.run.watchers:
            watcher.batch_done(self.job, batch, seconds)
