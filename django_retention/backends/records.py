"""Whole rows as JSON that loses nothing, read from a database and written back to it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db import DataError, IntegrityError
from django.utils.module_loading import import_string

from django_retention.backends.base import Backend
from django_retention.backends.rows.store import Key, Referenced, Row, Span, Store
from django_retention.plan.graph import Table

Record = dict[str, Any]  # a row's JSON, parsed

RECORDS = {
    "sqlite": "django_retention.backends.sqlite.records.SQLiteRecords",
    "postgresql": "django_retention.backends.postgresql.records.PostgreSQLRecords",
    "mysql": "django_retention.backends.mysql.records.MySQLRecords",
    "mongodb": "django_retention.backends.mongodb.records.MongoRecords",
    "djongo": "django_retention.backends.mongodb.records.MongoRecords",
}


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    generated: bool
    required: bool  # an insert must give it a value


@dataclass(frozen=True, kw_only=True)
class Reference:
    columns: tuple[str, ...]
    parent: Table
    parent_columns: tuple[str, ...]
    enforced: bool = True


class Records(ABC):
    vendor: str  # whose form the values are in
    deletes_directly = False
    rejections: tuple[type[Exception], ...] = (Referenced, IntegrityError, DataError)

    @abstractmethod
    def __init__(self, backend: Any) -> None:
        self.connection = backend.connection

    def verify(self, table: Table) -> None:  # noqa: B027
        """Refuse a table whose rows cannot be read whole."""

    @abstractmethod
    def dump(self, table: Table, store: Store, keys: Sequence[Key]) -> list[tuple[Key, str]]:
        """The key and the JSON of each row, inside the store's transaction."""

    def take(self, table: Table, store: Store, rows: Span | Sequence[Key]) -> list[str] | None:
        """`store.delete_expired`, returning the JSON of what went, or `None` if that is unknown."""
        raise NotImplementedError

    @abstractmethod
    def columns(self, table: Table) -> Mapping[str, Column] | None:
        """`None` where a row may hold anything."""

    @abstractmethod
    def primary_key(self, table: Table) -> tuple[str, ...]:
        """Empty if the table has none."""

    def references(self, table: Table) -> Sequence[Reference]:
        """Foreign keys that a `cyclic` transaction leaves unchecked."""
        return ()

    def rewrites_inserts(self, table: Table) -> bool:
        """Whether the table has triggers that can change a new row, and can be silenced."""
        return False

    @abstractmethod
    def find(self, table: Table, columns: Sequence[str], values: Sequence[Row]) -> list[Record]:
        """The live rows that hold these values, which are as in a record. For at most 1,000."""

    @abstractmethod
    def session(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def transaction(
        self, *, cyclic: bool, silenced: Collection[Table]
    ) -> AbstractContextManager[None]:
        """With `cyclic`, a row may be inserted before one that it refers to."""

    @abstractmethod
    def insert(self, table: Table, records: Sequence[Record], extra: Mapping[str, Any]) -> None:
        """`extra` holds values for further columns, as a model field prepares them."""

    def plain(self, value: Any) -> datetime | float | str | None:
        """An anchor's value in a record, without whatever wraps it."""
        return value if isinstance(value, int | float | str) else None


def records_for(backend: Backend) -> Records:
    records: Records = import_string(RECORDS[backend.connection.vendor])(backend)
    return records
