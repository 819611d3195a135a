"""Records a real call, takes a lease for each of its tables, and obeys Stop and Pause."""

import logging
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from threading import Event, RLock
from typing import Any, TypeVar

from django.db import DatabaseError, router

from django_retention.backends import backend_for, is_mongodb
from django_retention.backends.base import Busy
from django_retention.engine.job import Job
from django_retention.engine.patience import Patience
from django_retention.engine.run import Run, Watcher
from django_retention.history import cleanup, leases, records
from django_retention.history.clock import moment_of
from django_retention.history.controls import EVERYTHING, pause_among
from django_retention.history.database import attempt, check_migrated, migrated, rows, table_key
from django_retention.history.entries import Entry
from django_retention.history.origin import Origin
from django_retention.history.pulse import Pulse
from django_retention.models import Pause, PruneRun, TableRun
from django_retention.results import Reason

SHORTEST_PATIENCE_SECONDS = 1.0

T = TypeVar("T")
logger = logging.getLogger("django_retention")


class Recorder(Watcher):
    def __init__(self, origin: Origin, *, indexes_only: bool) -> None:
        self._origin = origin
        self._indexes_only = indexes_only
        self._alias = router.db_for_write(PruneRun)
        self._recording = False
        self._lock = RLock()
        self._open: dict[Job, Entry] = {}
        # Several policies can share a table. The first one's record is the lease for all.
        self._leases: dict[str, TableRun] = {}
        self._unsaved: list[Job] = []

    def run_started(self, run: Run) -> None:
        if not run.jobs or not run.options.enabled:
            return
        self._run, self._pulse = run, Pulse(self._alias, run, self._report)
        duration = run.options.max_duration
        self._deadline = time.monotonic() + (duration.total_seconds() if duration else float("inf"))
        backend = backend_for(self._alias)
        try:
            backend.check_can_commit()
            if is_mongodb(self._alias):  # it would make them by itself, without their indexes
                check_migrated(self._alias, PruneRun, TableRun, Pause)
            with migrated(self._alias, PruneRun, TableRun, Pause):
                self._persist(lambda: self._pulse.begin(self._insert_run))
            self._recording = True
        except Busy:
            for job in run.jobs:
                job.reason = job.reason or self._why_not_written()
        except DatabaseError as error:
            for job in run.jobs:
                job.fail(error)
            backend.recover()

    def admit(self, job: Job) -> Reason | None:
        if reason := self.objection(job):
            return reason
        key, record = table_key(job.alias, job.graph.root.name), self._record(job)
        record.attempted = not self._indexes_only
        with self._lock:
            try:
                if key in self._leases:
                    self._persist(lambda: self._insert(record))
                else:
                    record.lease = key
                    if not self._persist(lambda: leases.acquire(self._alias, record)):
                        return Reason.ANOTHER_RUNNER
                    self._leases[key] = record
            except Busy:
                return self._why_not_written()
            self._open[job] = Entry(job, record, key)
        return None

    def table_started(self, job: Job) -> None:
        self._open[job].start()

    def objection(self, job: Job) -> Reason | None:
        if (entry := self._open.get(job)) and entry.is_worth_estimating:
            entry.estimate()
        pulse = self._pulse
        pulse.check()
        if self._run.cancel.is_set():
            return Reason.CANCELLED
        if pulse.lost:
            return Reason.ANOTHER_RUNNER
        deletes = not self._indexes_only or job.policy.strategy == "ttl"
        if pulse.pauses and deletes and pause_among(job.alias, job.graph.tables, pulse.pauses):
            return Reason.PAUSED
        return None

    def table_finished(self, job: Job) -> None:
        if self._recording:
            try:
                self._close(job)
            except (Busy, DatabaseError):
                self._unsaved.append(job)
                backend_for(self._alias).recover()

    def run_finished(self, run: Run) -> None:
        if not self._recording:
            return
        self._pulse.end()
        try:
            for job in self._unsaved:
                self._persist(partial(self._close, job), last=True)
            self._persist(self._close_run, last=True)
        except (Busy, DatabaseError) as error:
            leases.abandoned.add(run.id)
            logger.warning("The end of run %s could not be recorded: %s", run.id, error)
            return
        worked = any(job.started for job in run.jobs) and not self._indexes_only
        if worked and not run.cancel.is_set() and EVERYTHING not in self._pulse.pauses:
            cleanup.clean_up(self._alias, run, self._pulse.now())

    def _insert_run(self, alive_until: float) -> None:
        fields = records.run_fields(self._run, self._origin, indexes_only=self._indexes_only)
        run = PruneRun(pk=self._run.id, started_at=self._now(), alive_until=alive_until, **fields)
        rows(PruneRun, self._alias).bulk_create([run])  # which, unlike save(), sends no signals

    def _close_run(self) -> None:
        jobs = self._run.jobs
        with attempt(self._alias):
            rows(PruneRun, self._alias).filter(pk=self._run.id).update(
                finished_at=self._now(),
                outcome=records.outcome_of(*jobs),
                deleted=sum(job.deleted.total() for job in jobs),
            )

    def _record(self, job: Job) -> TableRun:
        record = TableRun(run_id=self._run.id, **records.identity_fields(job))
        record.started_at, record.cutoff = self._now(), moment_of(job.cutoff.timestamp())
        record.lease = record.id.hex
        return record

    def _insert(self, record: TableRun) -> None:
        with attempt(self._alias):
            rows(TableRun, self._alias).bulk_create([record])

    def _update(self, record: TableRun, fields: dict[str, Any], **conditions: Any) -> None:
        with attempt(self._alias):
            rows(TableRun, self._alias).filter(pk=record.pk, **conditions).update(**fields)

    def _report(self) -> None:
        for entry in self._open.copy().values():
            if entry.began and entry.reported != (fields := entry.progress()):
                seconds = {"seconds": time.monotonic() - entry.began}
                self._update(entry.record, fields | seconds, finished_at=None)
                entry.reported = fields

    def _close(self, job: Job) -> None:
        tried = job.started or job.reason in {Reason.ERROR, Reason.LOCKED}
        fields = records.result_fields(job) | {
            "finished_at": self._now(),
            "cutoff": moment_of(job.cutoff.timestamp()),
            "attempted": tried and not self._indexes_only,
        }
        with self._lock:
            if (entry := self._open.get(job)) is None:
                record = self._record(job)
                vars(record).update(fields, started_at=fields["finished_at"])
                self._insert(record)
                return
            lease = self._leases[entry.key]
            shared = sum(each.key == entry.key for each in self._open.values()) > 1
            if not shared and lease is entry.record:
                fields["lease"] = lease.id.hex
            self._update(entry.record, fields | {"backlog": entry.final_backlog()})
            if not shared:
                if lease is not entry.record:
                    self._update(lease, {"lease": lease.id.hex})
                del self._leases[entry.key]
            del self._open[job]

    def _persist(self, write: Callable[[], T], *, last: bool = False) -> T:
        """Retry while the database is busy. Only the last writes outstay a cancel or a bound."""
        began = time.monotonic()
        patience = Patience(Event())
        while True:
            attempt_began = time.monotonic()
            try:
                return write()
            except Busy:
                hurried = self._run.cancel.is_set() or time.monotonic() >= self._deadline
                waited = time.monotonic() - began >= SHORTEST_PATIENCE_SECONDS * last
                if (hurried and waited) or not patience.back_off(attempt_began):
                    raise

    def _why_not_written(self) -> Reason:
        if self._run.cancel.is_set():
            return Reason.CANCELLED
        return Reason.MAX_DURATION if time.monotonic() >= self._deadline else Reason.LOCKED

    def _now(self) -> datetime:
        return moment_of(self._pulse.now())
