"""A job whose record is open, and the estimate of its backlog."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django_retention.engine.job import Job
from django_retention.history.records import progress_fields
from django_retention.models import TableRun
from django_retention.reasons import Reason

SECONDS_WITHOUT_ESTIMATE = 0.2


@dataclass
class Entry:
    job: Job
    record: TableRun
    key: str
    began: float = 0.0
    reported: object = None
    backlog: int | None = None
    # The thread whose connection the pruner uses, until the one estimate has been made.
    estimator: threading.Thread | None = None

    def start(self) -> None:
        self.began, self.estimator = time.monotonic(), threading.current_thread()

    @property
    def is_worth_estimating(self) -> bool:
        """Not for a table that turns out at once to have nothing that can go."""
        return self.estimator is threading.current_thread() and (
            self.job.batches > 0 or time.monotonic() - self.began > SECONDS_WITHOUT_ESTIMATE
        )

    def estimate(self) -> None:
        self.estimator = None
        if pruner := self.job.pruner:
            with suppress(Exception):  # a progress bar is no reason to stop
                self.backlog = self.job.parents + pruner.estimate().rows

    def progress(self) -> dict[str, Any]:
        return {**progress_fields(self.job), "backlog": self.backlog}

    def final_backlog(self) -> int | None:
        job = self.job
        if self.began and job.reason is None:
            return job.parents + job.skipped.total()
        if self.estimator and job.reason not in {Reason.ERROR, Reason.CANCELLED}:
            self.estimate()
        return self.backlog
