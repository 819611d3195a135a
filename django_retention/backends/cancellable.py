"""Runs a statement that blocks on another thread, so that this one can still cancel it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

POLL_SECONDS = 0.05


class Cancellable:
    def __init__(self, call: Callable[[], object], interrupt: Callable[[], object]) -> None:
        """Starts `call`. `interrupt` is repeated until it ends, since it may come too early."""
        pool = ThreadPoolExecutor(1)
        self._future, self._interrupt = pool.submit(call), interrupt
        pool.shutdown(wait=False)

    def has_ended(self, within: float) -> bool:
        return bool(wait([self._future], within).done)

    def finish(self) -> BaseException | None:
        """Interrupts it if it is still running, and returns its error."""
        while not self._future.done():
            self._interrupt()
            self.has_ended(POLL_SECONDS)
        return self._future.exception()

    def result(self, objection: Callable[[], str | None]) -> str | None:
        """Waits, and raises its error. Or else returns the objection for which it was stopped."""
        cause = None
        try:
            while not cause and not self.has_ended(POLL_SECONDS):
                cause = objection()
        finally:
            error = self.finish()
        if error and not cause:
            raise error
        return cause
