"""Waiting for a cancel, and for whoever is in the way."""

import random
import time
from collections.abc import Callable
from threading import Event
from typing import TypeVar

from django_retention.rows.store import Busy

POLL_SECONDS = 0.02
LIMIT_SECONDS = 10.0
LONGEST_BACKOFF_SECONDS = 0.5

T = TypeVar("T")


class Cancel(Event):
    """Set when the caller's event is, and can also be set without touching theirs."""

    def __init__(self, outer: Event | None = None) -> None:
        super().__init__()
        self._outer = outer
        self._requested = False

    def set(self) -> None:
        self._requested = True  # takes no lock, so a signal handler can call it

    def is_set(self) -> bool:
        return self._requested or (self._outer is not None and self._outer.is_set())

    def wait(self, timeout: float | None = None) -> bool:
        end = time.monotonic() + (float("inf") if timeout is None else timeout)
        while not self.is_set() and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, POLL_SECONDS))
        return self.is_set()


class Backoff:
    def __init__(self, cancel: Event) -> None:
        self._cancel = cancel
        self._spent = 0.0

    def reset(self) -> None:
        self._spent = 0.0

    def wait(self, attempt_began: float) -> bool:
        """Wait a little after a failed attempt, and say whether to make another."""
        longest = min(0.01 + self._spent / 10, LONGEST_BACKOFF_SECONDS)
        cancelled = self._cancel.wait(random.uniform(0, longest))
        self._spent += time.monotonic() - attempt_began
        return not cancelled and self._spent < LIMIT_SECONDS


def retry_while_busy(
    attempt: Callable[[], T], cancel: Event, *, unless: Callable[[], bool] = lambda: False
) -> T:
    backoff = Backoff(cancel)
    while True:
        began = time.monotonic()
        try:
            return attempt()
        except Busy:
            if unless() or not backoff.wait(began):
                raise
