import time
from threading import Event

POLL_SECONDS = 0.02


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
