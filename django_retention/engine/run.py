"""One call, and the events through which others follow and steer it."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar
from uuid import UUID, uuid4

from django_retention.backends import backend_for
from django_retention.backends.base import Backend, Batch, Busy, Pruner
from django_retention.config.faults import Faults
from django_retention.config.options import Options
from django_retention.config.settings import read_policies
from django_retention.engine.cancel import Cancel
from django_retention.engine.job import Job
from django_retention.engine.patience import patiently
from django_retention.plan.plans import Guard
from django_retention.plan.schedule import Schedule
from django_retention.reasons import Reason
from django_retention.results import PruneError, PruneResult

T = TypeVar("T")


def refuse_keepers(pruner: Pruner, backend: Backend, run: UUID) -> None:
    """So that a caller who forgets the keepers loses no row that was to be archived."""
    if pruner.plan.policy.archive or pruner.plan.policy.delete_files:
        raise RuntimeError("`archive` and `delete_files` need a run with `attach_keepers`.")


@dataclass(kw_only=True, eq=False)
class Run:
    id: UUID = field(default_factory=uuid4)  # also the key of its `PruneRun`
    options: Options
    cancel: Cancel
    schedule: Schedule = field(default_factory=lambda: Schedule(read_policies(Faults())))
    watchers: Sequence["Watcher"] = ()
    attach_keepers: Callable[[Pruner, Backend, UUID], None] = refuse_keepers
    aliases: Collection[str] = ()  # of its tables and its history
    began: float = field(default_factory=time.monotonic)
    jobs: list[Job] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # those that belong to no job

    @property
    def deadline(self) -> float:
        duration = self.options.max_duration
        return math.inf if duration is None else self.began + duration.total_seconds()

    @contextmanager
    def failing(self, job: Job) -> Iterator[None]:
        """What goes wrong inside ends this job, and no other."""
        try:
            yield
        except Busy:
            job.reason = Reason.CANCELLED if self.cancel.is_set() else Reason.LOCKED
        except Exception as error:
            job.fail(error)
            backend_for(job.alias).recover()

    def patiently(self, attempt: Callable[[], T]) -> T:
        """Tries again while someone is in the way, but not past a cancel or the deadline."""
        return patiently(attempt, self.cancel, unless=lambda: time.monotonic() >= self.deadline)

    def why_not_waiting(self) -> Reason:
        if self.cancel.is_set():
            return Reason.CANCELLED
        return Reason.MAX_DURATION if time.monotonic() >= self.deadline else Reason.LOCKED

    def results(self) -> list[PruneResult]:
        return [result for job in self.jobs for result in job.results()]

    def raise_if_failed(self) -> None:
        if failed := [job for job in self.jobs if job.error]:
            message = "\n".join(f"{job.policy.name}: {job.error_text}" for job in failed)
            raise PruneError(message, self.results()) from failed[0].error


class Watcher:
    """Override what you need. An exception in an event of one table fails that table."""

    def before_planning(self, run: Run) -> None:
        """The call has no jobs yet, and may still be refused."""

    def run_started(self, run: Run) -> None:
        """Every table is planned and verified, and nothing is written yet."""

    def admit(self, job: Job) -> Reason | None:
        """Asked once, before the table is looked at. A reason ends the table."""

    def claim(self, job: Job) -> Reason | None:
        """Likewise, before the first write. An idle table skips this, and is finished at once."""

    def table_started(self, job: Job) -> None:
        """The indexes are in place, and deleting begins."""

    def objection(self, job: Job) -> Reason | None:
        """Asked before every batch and during every wait. A reason ends the table."""

    def holds(self, job: Job) -> Sequence[Guard]:
        """Asked before every batch."""
        return ()

    def batch_done(self, job: Job, batch: Batch, seconds: float) -> None: ...

    def table_finished(self, job: Job) -> None:
        """Once for every job, started or not."""

    def run_finished(self, run: Run) -> None: ...
