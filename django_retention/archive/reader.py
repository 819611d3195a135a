"""Finds a model's archive files, and reads one in pieces."""

import gzip
import json
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from tempfile import TemporaryFile
from typing import IO

from django.utils.dateparse import date_re
from django.utils.translation import gettext as _

from django_retention.archive.names import VERSION, Name, files_folder
from django_retention.archive.shelf import UNFINISHED, ArchiveError, Shelf
from django_retention.backends.records import Record

GZIP_MAGIC = b"\x1f\x8b"
PIECE_ROWS = 1000
PIECE_BYTES = 4 * 2**20
MOST_BYTES_REMEMBERED = 16 * 2**20


@dataclass(frozen=True)
class Piece:
    """Neighbouring lines of one table."""

    label: str
    rows: list[tuple[int, Record]]  # each with its unit


@dataclass(frozen=True)
class Entry:
    name: Name
    has_files: bool


def find_entries(
    shelf: Shelf, label: str, since: date, until: date, complain: Callable[[str], None]
) -> Iterator[Entry]:
    """Newest first, which undoes the deletes in order, and meets a row's last version first."""
    days = [day for day in shelf.listing(label)[0] if date_re.match(day)]
    for day in sorted(days, reverse=True):
        if not since.isoformat() <= day <= until.isoformat():
            continue
        folder = f"{label}/{day}"
        folders, files = shelf.listing(folder)
        copies = {f"{folder}/{each}" for each in folders}
        for file in sorted(files, reverse=True):
            if name := Name.parse(folder, file):
                yield Entry(name, files_folder(name.batch) in copies)
            elif ".jsonl" in file and not file.endswith(UNFINISHED) and not file.startswith("."):
                complain(_("%s: it was renamed, and its name is needed.") % f"{folder}/{file}")


@contextmanager
def opened(shelf: Shelf, name: Name) -> Iterator["Contents"]:
    if name.version != VERSION:
        message = _("its format is version %(theirs)s, and this release reads %(ours)s.")
        raise ArchiveError(message % {"theirs": name.version, "ours": VERSION})
    with TemporaryFile() as local:
        with shelf.storage.open(name.path) as stored:
            shutil.copyfileobj(stored, local)
        yield Contents(local, name.rows)


class Contents:
    """Can be gone through many times. Going to the end shows whether the file is whole."""

    def __init__(self, file: IO[bytes], rows: int) -> None:
        self._file = file
        self._rows = rows
        self._remembered: list[Piece] | None = None

    def __iter__(self) -> Iterator[Piece]:
        return self._read() if self._remembered is None else iter(self._remembered)

    def _read(self) -> Iterator[Piece]:
        remembered: list[Piece] = []
        piece, size, total = Piece("", []), 0, 0
        for number, line in enumerate(self._lines(), 1):
            label, unit, record = _parse(line, number)
            full = len(piece.rows) >= PIECE_ROWS or size >= PIECE_BYTES
            if full or label != piece.label:
                if piece.rows:
                    yield piece
                piece, size = Piece(label, []), 0
                remembered.append(piece)
            piece.rows.append((unit, record))
            size, total = size + len(line), total + len(line)
            if total > MOST_BYTES_REMEMBERED:
                remembered.clear()
        if piece.rows:
            yield piece
        if total <= MOST_BYTES_REMEMBERED:
            self._remembered = remembered

    def _lines(self) -> Iterator[bytes]:
        self._file.seek(0)
        zipped = self._file.read(2) == GZIP_MAGIC
        self._file.seek(0)
        found = 0
        try:
            for line in gzip.GzipFile(fileobj=self._file, mode="rb") if zipped else self._file:
                if not line.isspace():
                    found += 1
                    yield line
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ArchiveError(_("it is truncated or damaged (%s).") % error) from error
        if found != self._rows:
            message = _("it is truncated or edited: it has %(found)s rows, and its name %(rows)s.")
            raise ArchiveError(message % {"found": found, "rows": self._rows})


def _parse(line: bytes, number: int) -> tuple[str, int, Record]:
    cause = _("it needs `table`, `unit` and `row`")
    try:
        match json.loads(line):
            case {"table": str(label), "unit": int(unit), "row": dict(record)} if label and record:
                return label, unit, record
    except ValueError as error:
        cause = str(error)
    message = _("line %(number)s is truncated or damaged (%(cause)s).")
    raise ArchiveError(message % {"number": number, "cause": cause})
