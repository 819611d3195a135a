"""An archive file's name, which holds all that its lines do not, so that it survives `gunzip`."""

import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from typing import Self
from urllib.parse import quote, unquote
from uuid import UUID

VERSION = 1
NAME = re.compile(
    r"(?P<batch>\d{6}\.\d{6}_(?P<run>[0-9a-f-]{36})_[0-9a-f]+)"
    r"_(?P<rows>\d+)rows_(?P<vendor>[a-z]+)_(?P<database>.+)\.v(?P<version>\d+)\.jsonl"
    r"(?i:\.gz|\.zip){0,3}"
)
_serial = count()  # keeps files in order where the clock stands still


def new_batch(label: str, run: UUID) -> str:
    """The beginning of a new file's path. Paths sort by time, and cannot be guessed."""
    token = f"{next(_serial):08x}{secrets.token_hex(6)}"
    return f"{label}/{datetime.now(UTC):%Y-%m-%d/%H%M%S.%f}_{run}_{token}"


def rows_path(batch: str, rows: int, vendor: str, database: str) -> str:
    return f"{batch}_{rows}rows_{vendor}_{quote(database, safe='')}.v{VERSION}.jsonl.gz"


def files_folder(batch: str) -> str:
    return f"{batch}.files"


@dataclass(frozen=True, kw_only=True)
class Name:
    path: str
    batch: str
    run: str
    rows: int
    vendor: str
    database: str
    version: int

    @classmethod
    def parse(cls, folder: str, name: str) -> Self | None:
        if not (found := NAME.fullmatch(name)):
            return None
        return cls(
            path=f"{folder}/{name}",
            batch=f"{folder}/{found['batch']}",
            run=found["run"],
            rows=int(found["rows"]),
            vendor=found["vendor"],
            database=unquote(found["database"]),
            version=int(found["version"]),
        )
