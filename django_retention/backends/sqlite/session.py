"""Shares SQLite's one write lock with the application, and keeps the WAL short."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.db import transaction
from django.utils.translation import gettext as _

from django_retention.backends.base import Busy
from django_retention.backends.sql.dialect import Dialect, Sql

CACHE_KIB = 32_000
BUSY_TIMEOUT_MS = 250
NORMAL = 1
IN_MEMORY = 2
RESTART_PAGES = 25_000
MOST_PAGES = 64_000
RESTART_WAIT_MS = 20
TURN_SECONDS = 0.008
# SQLite has no queue. A waiting writer polls, and the longer it has waited, the less often:
# (seconds waited, longest sleep), from sqliteDefaultBusyCallback.
POLLING = ((0.018, 0.010), (0.033, 0.015), (0.053, 0.020), (0.128, 0.025), (0.228, 0.050))
SLOWEST_POLL = 0.1
WAKING_SECONDS = 0.002


class Session:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._connection = dialect.connection
        self._wal = False
        self._saved: dict[str, Any] = {}
        self._turn_began: float | None = None
        self._committed_at = 0.0
        self._unflushed = False

    @contextmanager
    def open(self) -> Iterator[None]:
        try:
            if not self._connection.in_atomic_block:
                self._set("busy_timeout", BUSY_TIMEOUT_MS)
            yield
        finally:
            self._close()

    @contextmanager
    def transaction(self, *, durable: bool) -> Iterator[None]:
        if self._connection.in_atomic_block:
            with transaction.atomic(self._connection.alias):
                yield
            return
        self._tune(durable=durable)
        self._give_way()
        try:
            with self._immediate():
                self._turn_began = self._turn_began or time.monotonic()
                yield
        finally:
            self._committed_at = time.monotonic()

    def _tune(self, *, durable: bool) -> None:
        if "cache_size" in self._saved:
            return
        self._wal = self._pragma("journal_mode") == "wal"
        self._set("cache_size", -CACHE_KIB)
        # A DELETE may copy each page to a temporary journal. Changing this drops temporary tables.
        if not self._dialect.query(Sql("SELECT 1 FROM sqlite_temp_master")):
            self._set("temp_store", IN_MEMORY)
        if self._wal:
            # Ours come in the gaps, where the lock is known to be free.
            self._set("wal_autocheckpoint", 0)
        if self._wal and not durable and self._pragma("synchronous") > NORMAL:
            self._set("synchronous", NORMAL)
            self._unflushed = True

    def _give_way(self) -> None:
        """After a turn, leave the lock free until every waiting writer has tried it."""
        if self._turn_began is None:
            return
        held = self._committed_at - self._turn_began
        gap = next((sleep for waited, sleep in POLLING if held < waited), SLOWEST_POLL)
        if held < TURN_SECONDS and time.monotonic() < self._committed_at + gap:
            return
        if self._wal:
            self._bound_the_wal()
        time.sleep(max(self._committed_at + gap + WAKING_SECONDS - time.monotonic(), 0))
        self._turn_began = None

    def _bound_the_wal(self) -> None:
        """A WAL that is always being written to never starts over by itself."""
        pages = self._dialect.query(Sql("PRAGMA wal_checkpoint(PASSIVE)"))[0][1]
        if pages < RESTART_PAGES:
            return
        # Only a checkpoint that no writer overtakes syncs the file. A short one gets that done
        # now, and not in the restart, which holds the write lock.
        self._pragma("wal_checkpoint(PASSIVE)")
        self._pragma(f"busy_timeout = {RESTART_WAIT_MS}")
        try:
            blocked = self._pragma("wal_checkpoint(RESTART)")
        finally:
            self._pragma(f"busy_timeout = {BUSY_TIMEOUT_MS}")
        if blocked:
            self._committed_at = time.monotonic()  # it held the write lock while it waited
        if blocked and pages >= MOST_PAGES:
            raise Busy(_("A long reader keeps the WAL from starting over."))

    @contextmanager
    def _immediate(self) -> Iterator[None]:
        # A deferred transaction that reads first fails, with no wait, if anyone has written since.
        mode, self._connection.transaction_mode = self._connection.transaction_mode, "IMMEDIATE"
        try:
            with transaction.atomic(self._connection.alias):
                yield
        finally:
            self._connection.transaction_mode = mode

    def _close(self) -> None:
        saved, self._saved = self._saved, {}
        if self._connection.connection is None:
            return
        for name, value in reversed(saved.items()):
            self._pragma(f"{name} = {int(value)}")
        if self._unflushed:
            self._unflushed = False
            # A real write at the usual `synchronous` syncs the whole WAL. So does anyone else's.
            with suppress(Busy), self._dialect.translating_errors(), self._immediate():
                self._pragma(f"user_version = {int(self._pragma('user_version'))}")

    def _set(self, name: str, value: int) -> None:
        self._saved.setdefault(name, self._pragma(name))
        self._pragma(f"{name} = {value}")

    def _pragma(self, pragma: str) -> Any:
        rows = self._dialect.query(Sql(f"PRAGMA {pragma}"))
        return rows[0][0] if rows else None
