"""How long we keep trying while someone else is in the way."""

import random
import time
from collections.abc import Callable
from threading import Event
from typing import TypeVar

from django_retention.backends.base import Busy

LIMIT_SECONDS = 10.0
LONGEST_BACKOFF_SECONDS = 0.5

T = TypeVar("T")


class Patience:
    def __init__(self, cancel: Event) -> None:
        self._cancel = cancel
        self._spent = 0.0

    def renew(self) -> None:
        self._spent = 0.0

    def back_off(self, attempt_began: float) -> bool:
        """Wait a little after a failed attempt, and say whether to make another."""
        longest = min(0.01 + self._spent / 10, LONGEST_BACKOFF_SECONDS)
        cancelled = self._cancel.wait(random.uniform(0, longest))
        self._spent += time.monotonic() - attempt_began
        return not cancelled and self._spent < LIMIT_SECONDS


def patiently(
    attempt: Callable[[], T], cancel: Event, *, unless: Callable[[], bool] = lambda: False
) -> T:
    patience = Patience(cancel)
    while True:
        began = time.monotonic()
        try:
            return attempt()
        except Busy:
            if unless() or not patience.back_off(began):
                raise
