"""An archive file's name, which says enough to choose files without opening them."""

import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from typing import Self
from urllib.parse import quote, unquote
from uuid import UUID

VERSION = 2
NAME = re.compile(
    r"(?P<batch>(?P<time>\d{6}\.\d{6})_(?P<run>[0-9a-f-]{36})_[0-9a-f]+)"
    r"_(?P<rows>\d+)rows_(?P<vendor>[a-z]+)_(?P<database>[^@]+)(@(?P<schema>[^@]+))?"
    r"\.v(?P<version>\d+)\.jsonl(?i:\.gz|\.zip){0,3}"
)
LONGEST_SCHEMA = 63  # once quoted. The first line has all of it.
_serial = count()  # keeps files in order where the clock stands still


def new_batch(label: str, run: UUID) -> str:
    """The beginning of a new file's path. Paths sort by time, and cannot be guessed."""
    token = f"{next(_serial):08x}{secrets.token_hex(6)}"
    return f"{label}/{datetime.now(UTC):%Y-%m-%d/%H%M%S.%f}_{run}_{token}"


def rows_path(batch: str, rows: int, vendor: str, database: str, schema: str | None) -> str:
    place = quote(database, safe="") + (f"@{schema_tag(schema)}" if schema else "")
    return f"{batch}_{rows}rows_{vendor}_{place}.v{VERSION}.jsonl.gz"


def schema_tag(schema: str) -> str:
    return quote(schema, safe="")[:LONGEST_SCHEMA]


def files_folder(batch: str) -> str:
    return f"{batch}.files"


@dataclass(frozen=True, kw_only=True)
class Name:
    path: str
    batch: str
    label: str
    written: str  # the day and the time, which sort as text
    run: str
    rows: int
    vendor: str
    database: str
    schema_tag: str | None
    version: int

    @classmethod
    def parse(cls, folder: str, name: str) -> Self | None:
        if not (found := NAME.fullmatch(name)):
            return None
        label, _slash, day = folder.partition("/")
        return cls(
            path=f"{folder}/{name}",
            batch=f"{folder}/{found['batch']}",
            label=label,
            written=f"{day}T{found['time']}",
            run=found["run"],
            rows=int(found["rows"]),
            vendor=found["vendor"],
            database=unquote(found["database"]),
            schema_tag=found["schema"],
            version=int(found["version"]),
        )

    @property
    def written_at(self) -> datetime:
        return datetime.fromisoformat(self.written).replace(tzinfo=UTC)
