"""Copies the WAL into the database on another thread, while the next batches are deleted."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any

from django.utils.translation import gettext as _

from django_retention.backends.base import Busy

RESTART_PAGES = 12_000
MOST_PAGES = 64_000
# A restart keeps writers out while it waits for readers.
RESTART_WAIT_MS = 20


class Checkpoints:
    def __init__(self, connection: Any) -> None:
        self._connection = connection.copy()
        self._connection.inc_thread_sharing()
        self._thread = ThreadPoolExecutor(1, "retention-checkpoint")
        self._running: Future[None] | None = None
        self._pages = 0

    def start(self) -> None:
        if self._running is None or self._running.done():
            self._wait()
            self._running = self._thread.submit(self._checkpoint, "PASSIVE")

    def make_room(self) -> None:
        """A WAL that is always being written to never starts over by itself."""
        if self._pages < RESTART_PAGES:
            return
        for mode in ("PASSIVE", "RESTART"):
            self._wait()
            self._running = self._thread.submit(self._checkpoint, mode)
        self._wait()
        if self._pages >= MOST_PAGES:
            raise Busy(_("A long reader keeps the WAL from starting over."))

    def close(self) -> None:
        self._thread.shutdown()
        self._connection.close()

    def _wait(self) -> None:
        running, self._running = self._running, None
        if running:
            running.result()

    def _checkpoint(self, mode: str) -> None:
        self._connection.ensure_connection()
        with (
            self._connection.wrap_database_errors,
            closing(self._connection.create_cursor()) as cursor,
        ):
            cursor.execute(f"PRAGMA busy_timeout = {RESTART_WAIT_MS}")
            blocked, pages, _copied = cursor.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()
        if mode == "RESTART" and not blocked:
            self._pages = 0
        elif pages >= 0:  # -1 while someone else is checkpointing
            self._pages = pages
