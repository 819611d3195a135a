"""A table's bounds. Workers reserve their share first, so that together they never go over."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

from django_retention.config.options import Options
from django_retention.engine.job import Job
from django_retention.reasons import Reason


class Budget:
    def __init__(self, job: Job, options: Options) -> None:
        self.lock = RLock()
        self._job = job
        self._options = options
        self._reserved: list[int] = []

    @property
    def rows_left(self) -> int | None:
        max_rows = self._options.max_rows
        with self.lock:
            return None if max_rows is None else max_rows - self._job.parents - sum(self._reserved)

    @property
    def used_up(self) -> Reason | None:
        max_batches, max_duration = self._options.max_batches, self._options.max_duration
        with self.lock:
            if self.rows_left is not None and self.rows_left <= 0:
                return Reason.MAX_ROWS
            if max_batches is not None and self._job.batches + len(self._reserved) >= max_batches:
                return Reason.MAX_BATCHES
        return Reason.MAX_DURATION if max_duration is not None and not max_duration else None

    def fit(self, rows: int) -> int:
        with self.lock:
            left = self.rows_left
            return 0 if self.used_up else rows if left is None else min(rows, left)

    @contextmanager
    def reserve(self, rows: int) -> Iterator[int]:
        with self.lock:
            if rows := self.fit(rows):
                self._reserved.append(rows)
        try:
            yield rows
        finally:
            with self.lock:
                if rows:
                    self._reserved.remove(rows)
