"""What a restore has decided about the rows of earlier files, in a temporary file."""

import sqlite3
from collections.abc import Iterable
from enum import IntEnum, auto


class Fate(IntEnum):
    RESTORED = auto()
    WITHHELD = auto()  # so whatever has its key in the table is a stranger


class Ledger:
    """Rows are known by their fingerprints."""

    def __init__(self) -> None:
        self._file = sqlite3.connect("")
        self._file.execute("CREATE TABLE fates (row PRIMARY KEY, fate) WITHOUT ROWID")
        self._file.execute("CREATE TABLE versions (row PRIMARY KEY, digest) WITHOUT ROWID")

    def record(self, fates: Iterable[tuple[bytes, Fate]], versions: dict[bytes, int]) -> None:
        """A row keeps the digest of the version that was met first."""
        rows = ((row, int(fate)) for row, fate in fates)
        self._file.executemany("INSERT OR REPLACE INTO fates VALUES (?, ?)", rows)
        self._file.executemany("INSERT OR IGNORE INTO versions VALUES (?, ?)", versions.items())

    def fate(self, row: bytes) -> Fate | None:
        found = self._file.execute("SELECT fate FROM fates WHERE row = ?", [row]).fetchone()
        return Fate(found[0]) if found else None

    def newest_version(self, row: bytes) -> int | None:
        found = self._file.execute("SELECT digest FROM versions WHERE row = ?", [row]).fetchone()
        return int(found[0]) if found else None

    def close(self) -> None:
        self._file.close()
