"""Puts back the files of which the archive holds copies."""

import hashlib
import re
from pathlib import PurePosixPath
from typing import Any

from django.core.files.storage import Storage
from django.db.models import FileField
from django.utils.crypto import get_random_string

from django_retention.archive.shelf import Shelf
from django_retention.backends.records import Record
from django_retention.plan.file_fields import fields_of, label_of
from django_retention.plan.graph import Table
from django_retention.plan.relations import column_of


def copy_name(field: FileField, name: str) -> str:
    digest = hashlib.sha256(f"{label_of(field)}:{name}".encode()).hexdigest()
    suffix = PurePosixPath(name).suffix
    return digest + (suffix if re.fullmatch(r"\.[A-Za-z0-9]{1,10}", suffix) else "")


class Returns:
    """Puts one batch's files back."""

    def __init__(self, shelf: Shelf, folder: str, connection: Any) -> None:
        self._shelf = shelf
        self._folder = folder
        self._connection = connection
        self._copies = set(shelf.listing(folder)[1])
        self._names: dict[tuple[str, str], str] = {}

    def put_back(self, table: Table, record: Record) -> None:
        for field, _column, name in self._files(table, record):
            file = label_of(field), name
            if file not in self._names and copy_name(field, name) in self._copies:
                self._names[file] = self._save(field, name)

    def renamed(self, table: Table, record: Record) -> Record:
        return record | {
            column: self._names.get((label_of(field), name), name)
            for field, column, name in self._files(table, record)
        }

    def _files(self, table: Table, record: Record) -> list[tuple[FileField, str, str]]:
        columns = ((field, column_of(field, self._connection)) for field in fields_of(table))
        return [(field, column, record[column]) for field, column in columns if record.get(column)]

    def _save(self, field: FileField, name: str) -> str:
        storage, path = field.storage, f"{self._folder}/{copy_name(field, name)}"
        free = name
        if storage.exists(name):
            if _digest(storage, name) == _digest(self._shelf.storage, path):
                return name
            # Another upload has the name now, and some storages would overwrite it.
            while storage.exists(free):
                free = _alternative(name, field.max_length)
        with self._shelf.storage.open(path) as copy:
            return storage.save(free, copy, field.max_length)


def _alternative(name: str, longest: int | None) -> str:
    path = PurePosixPath(name)
    tail = f"_{get_random_string(7)}{path.suffix}"
    room = max((longest or 255) - len(name) + len(path.name) - len(tail), 0)
    return str(path.with_name(path.stem[:room] + tail))


def _digest(storage: Storage, name: str) -> bytes:
    digest = hashlib.sha256()
    with storage.open(name) as file:
        for chunk in file.chunks():
            digest.update(chunk)
    return digest.digest()
