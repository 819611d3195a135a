"""What slows a call down on purpose: its rate, its hours, and its replicas."""

import math
import time
from datetime import timedelta
from threading import Lock

from django.utils import timezone

from django_retention.backends.base import Backend
from django_retention.config.windows import Window
from django_retention.plan.expiry import current_time

LAG_POLL_SECONDS = 0.05
LONGEST_LAG_WAIT_SECONDS = 600.0


def is_open(window: Window | None) -> bool:
    return (
        window is None
        or current_time().astimezone(timezone.get_default_timezone()).time() in window
    )


class Rate:
    """One schedule for all tables and workers. Idle time is not saved up."""

    def __init__(self, rows_per_second: int | None) -> None:
        self._rows_per_second = rows_per_second or math.inf
        self._lock = Lock()
        self._free_at = 0.0

    def cap(self, rows: int) -> int:
        return int(min(rows, self._rows_per_second))

    def claim(self, rows: int) -> float:
        """Zero if a batch may start now, and otherwise the seconds until it may ask again."""
        with self._lock:
            now = time.monotonic()
            if now < self._free_at:
                return self._free_at - now
            self._free_at = now + rows / self._rows_per_second
            return 0.0

    def settle(self, claimed: int, deleted: int) -> None:
        with self._lock:
            self._free_at += (deleted - claimed) / self._rows_per_second


class Replicas:
    def __init__(self, backend: Backend, limit: timedelta | None) -> None:
        self._backend = backend
        self._limit = limit
        self._checked_at = -math.inf
        self._behind_since: float | None = None

    @property
    def behind_for_too_long(self) -> bool:
        since = self._behind_since
        return since is not None and time.monotonic() - since > LONGEST_LAG_WAIT_SECONDS

    def are_behind(self) -> bool:
        if self._limit is not None and time.monotonic() - self._checked_at >= LAG_POLL_SECONDS:
            behind = self._backend.replica_lag() > self._limit
            self._checked_at = time.monotonic()
            self._behind_since = (self._behind_since or self._checked_at) if behind else None
        return self._behind_since is not None
