"""Deletes one table's batches until it is done or something says stop."""

import time

from django_retention.backends import backend_for
from django_retention.backends.base import Batch, Busy, FailedAfterCommit, Outlook, Pruner
from django_retention.engine.budget import Budget
from django_retention.engine.job import Job
from django_retention.engine.pacing import LAG_POLL_SECONDS, Rate, Replicas, is_open
from django_retention.engine.patience import Patience
from django_retention.engine.run import Run
from django_retention.engine.sizing import BatchSize
from django_retention.plan.plans import Guard
from django_retention.reasons import Reason

LONGEST_UNWATCHED_SECONDS = 0.25


class Loop:
    def __init__(self, run: Run, job: Job, pruner: Pruner, budget: Budget, rate: Rate) -> None:
        self.run = run
        self.job = job
        self.pruner = pruner
        self.budget = budget
        self.rate = rate
        self._size = BatchSize(job.policy, run.options)
        self._patience = Patience(run.cancel)
        self._replicas = Replicas(backend_for(job.alias), run.options.max_replica_lag)
        self._next_batch_at = 0.0
        pruner.read_holds = self._holds
        self._guards: list[Guard] = []  # under which the waiting batch was found

    def advance(self, until: float) -> Reason | None:
        """`None` when no eligible row remains."""
        with self.pruner.session():
            while not (reason := self._interruption()):
                began = time.monotonic()
                try:
                    outlook = self._look()
                    if outlook in {Outlook.FINISHED, Outlook.LOCKED}:
                        return Reason.LOCKED if outlook is Outlook.LOCKED else None
                    if outlook is Outlook.TOO_LARGE:
                        return Reason.MAX_ROWS
                    if outlook is Outlook.READY and (reason := self._step(until)):
                        return reason
                    # Time never stops the search for a first batch, or rows that stay could use
                    # up every call.
                    if outlook is Outlook.SEARCHING and self.job.batches and began >= until:
                        return Reason.MAX_DURATION
                except Busy:
                    self._size.back_off()
                    if not self._patience.back_off(began) and not self.run.cancel.is_set():
                        return Reason.LOCKED
                    if time.monotonic() >= until:
                        return Reason.MAX_DURATION
        return reason

    def _interruption(self) -> Reason | None:
        if self.job.error:
            return Reason.ERROR
        if self.run.cancel.is_set():
            return Reason.CANCELLED
        if not is_open(self.run.options.window):
            return Reason.WINDOW
        return next(filter(None, (each.objection(self.job) for each in self.run.watchers)), None)

    def _look(self) -> Outlook:
        self._guards = self._holds()
        self.pruner.hold(self._guards)
        return self.pruner.look(self.budget.fit(self.rate.cap(self._size.rows)) or 1)

    def _holds(self) -> list[Guard]:
        return [guard for each in self.run.watchers for guard in each.holds(self.job)]

    def _step(self, until: float) -> Reason | None:
        """Delete the batch that is waiting, or wait a little for its turn."""
        with self.budget.reserve(self.rate.cap(self._size.rows)) as limit:
            began = time.monotonic()
            if not limit:
                return self.budget.used_up
            if self._replicas.are_behind():
                if began >= until or self._replicas.behind_for_too_long:
                    return Reason.REPLICA_LAG
                wait = LAG_POLL_SECONDS
            elif self.job.batches and began >= until:
                return Reason.MAX_DURATION
            elif self._holds() != self._guards:  # asked last, since all else can take time
                return None
            elif not (wait := max(self._next_batch_at - began, 0) or self.rate.claim(limit)):
                self._delete(limit)
                return None
        if began >= until:
            return Reason.MAX_DURATION
        self.run.cancel.wait(min(wait, until - began, LONGEST_UNWATCHED_SECONDS))
        return None

    def _delete(self, limit: int) -> None:
        began, batch, left = time.monotonic(), Batch(), self.budget.rows_left
        try:
            batch = self.pruner.delete(limit, None if left is None else left + limit)
        except FailedAfterCommit as failure:
            batch = failure.batch
            raise failure.__cause__ or failure from None
        finally:
            self.rate.settle(limit, batch.deleted.total())
            if batch.deleted:
                self._record(batch, time.monotonic() - began)

    def _record(self, batch: Batch, seconds: float) -> None:
        self._patience.renew()
        self._size.learn(batch.parents, seconds, batch.seconds_exclusive)
        with self.budget.lock:
            self.job.count(batch)
            for watcher in self.run.watchers:
                watcher.batch_done(self.job, batch, seconds)
        self._next_batch_at = time.monotonic() + self.run.options.pause_ms / 1000
