"""What a restore has decided about the rows of earlier files, in a temporary file."""

import sqlite3
from collections.abc import Iterable
from enum import IntEnum, auto


class Fate(IntEnum):
    RESTORED = auto()
    LIVE = auto()
    WITHHELD = auto()  # so whatever has its key in the table is a stranger


class Ledger:
    def __init__(self) -> None:
        self._file = sqlite3.connect("")
        self._file.execute("CREATE TABLE met (row TEXT PRIMARY KEY, fate, digest) WITHOUT ROWID")

    def record(self, rows: Iterable[tuple[str, Fate, int | None]]) -> None:
        """A row keeps the digest of the version that was met first."""
        self._file.executemany(
            "INSERT INTO met VALUES (?, ?, ?) ON CONFLICT (row) DO UPDATE SET fate = excluded.fate",
            ((row, int(fate), digest) for row, fate, digest in rows),
        )

    def recall(self, row: str) -> tuple[Fate | None, int | None]:
        found = self._file.execute("SELECT fate, digest FROM met WHERE row = ?", [row]).fetchone()
        return (Fate(found[0]), found[1]) if found else (None, None)

    def close(self) -> None:
        self._file.close()
