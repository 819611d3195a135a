"""Two ways to wait for other transactions without blocking any."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from typing import Any

from django_retention.backends.cancellable import Cancellable
from django_retention.backends.pinning import second_connection
from django_retention.backends.sql.dialect import Dialect, Sql
from django_retention.backends.sql.indexes import execute_on
from django_retention.rows.store import Busy

LONGEST_WAIT_SECONDS = 0.25  # then the engine looks at its bounds, holds and cancel again
POLL_SECONDS = 0.01
CUE = "django-retention is ready"
HOLDERS = """
SELECT virtualtransaction FROM pg_locks
WHERE relation = ANY(%s::oid[]) AND granted AND pid IS DISTINCT FROM pg_backend_pid()
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


class LockHolders:
    """A lock request that waits blocks all behind it, so none is made behind a long transaction."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._ahead: set[str] | None = None

    @contextmanager
    def after_they_finish(self, tables: Sequence[int]) -> Iterator[None]:
        """Enter once those who held the tables at first, or after our last failure, are gone."""
        deadline = time.monotonic() + LONGEST_WAIT_SECONDS
        while self._ahead != set():
            holders = {holder for (holder,) in self._dialect.query(Sql(HOLDERS, [tables]))}
            self._ahead = holders if self._ahead is None else self._ahead & holders
            if self._ahead:
                if time.monotonic() > deadline:
                    raise Busy
                time.sleep(POLL_SECONDS)
        try:
            yield
        except Busy:
            self._ahead = None
            raise


class BackgroundConnection:
    """Runs what cannot be in a transaction, where a lock_timeout would be session state."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._stack = ExitStack()
        self._connection: Any = None
        self._running: Cancellable | None = None

    @property
    def started(self) -> bool:
        return self._running is not None

    def connect(self) -> None:
        if self._connection is None:
            self._connection = self._stack.enter_context(
                second_connection(self._dialect.connection)
            )
        self._connection.ensure_connection()

    def start(self, statement: str, proceed: Callable[[], bool] = lambda: True) -> None:
        """`proceed` is asked on the other thread, and may wait."""

        def run() -> None:
            if proceed():
                execute_on(self._connection, statement, ())

        self.connect()
        self._running = Cancellable(run, self._connection.connection.cancel)

    @contextmanager
    def start_on_cue(self, statement: str) -> Iterator[None]:
        """Starts it as soon as a statement in the block raises `CUE`, while that one still runs."""
        answers: SimpleQueue[bool] = SimpleQueue()
        cued = False

        def listen(notice: Any) -> None:
            nonlocal cued
            if notice.message_primary == CUE:
                cued = True
                answers.put(True)

        driver = self._dialect.connection.connection
        driver.add_notice_handler(listen)
        try:
            self.start(statement, answers.get)
            yield
        finally:
            answers.put(False)
            driver.remove_notice_handler(listen)
            if not cued:
                self._running = None

    def has_ended(self) -> bool:
        assert self._running
        return self._running.has_ended(LONGEST_WAIT_SECONDS)

    def finish(self) -> BaseException | None:
        """Cancel the statement if it is still running, and return its error."""
        assert self._running
        error, self._running = self._running.finish(), None
        return error

    def close(self) -> None:
        self._stack.close()
        self._connection = None
