"""Records on a SQL database, by the table's own catalogue, whatever its model maps."""

import json
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, cast

from django_retention.backends.records import Column, Record, Records
from django_retention.backends.rows.store import Key, Row, Span, Store
from django_retention.backends.sql.dialect import Dialect, Sql
from django_retention.backends.sql.store import SqlStore
from django_retention.plan.graph import Table


class SqlRecords(Records):
    deletes_directly = True

    def __init__(self, backend: Dialect) -> None:
        super().__init__(backend)
        self.dialect = backend
        self._columns: dict[Table, dict[str, Column]] = {}
        self._descriptions: dict[Table, object] = {}

    def columns(self, table: Table) -> Mapping[str, Column]:
        if table not in self._columns:
            self.dialect.key(table)  # refuses what is missing, or no table
            self._columns[table] = {each.name: each for each in self.read_columns(table)}
        return self._columns[table]

    def dump(self, table: Table, store: Store, keys: Sequence[Key]) -> list[tuple[Key, str]]:
        tables = cast("SqlStore", store)
        self.follow_migrations(table)
        match = store.by_key(table, keys)
        source = self.dialect.source(table, match.columns)
        outputs = tables.outputs(table, match.columns)
        return [
            (row[:-1], row[-1])
            for where in tables.conditions(match)
            for row in self.select(table, outputs, source, where)
        ]

    def take(self, table: Table, store: Store, rows: Span | Sequence[Key]) -> list[str] | None:
        self.follow_migrations(table)
        columns, conditions = cast("SqlStore", store).expired_among(rows)
        source = self.dialect.source(table, columns)
        lock = " FOR UPDATE" if self.dialect.has_row_locks else ""
        texts = [
            text
            for where in conditions
            for (text,) in self.select(table, (), source, Sql(where.text + lock, where.params))
        ]
        # What was read is locked, so the same count means the same rows.
        return texts if store.delete_expired(rows) == len(texts) else None

    def find(self, table: Table, columns: Sequence[str], values: Sequence[Row]) -> list[Record]:
        if not values:
            return []
        where = self.dialect.among(table, columns, [tuple(map(self.param, row)) for row in values])
        rows = self.select(table, (), self.dialect.quote(table.name), where)
        return [json.loads(text) for (text,) in rows]

    def session(self) -> AbstractContextManager[None]:
        return self.dialect.session()

    def transaction(
        self, *, cyclic: bool, silenced: Collection[Table]
    ) -> AbstractContextManager[None]:
        return self.dialect.transaction(durable=True)

    def follow_migrations(self, table: Table) -> None:
        """A column added during a run must be archived too. This also locks out the next one."""
        with self.dialect.translating_errors(), self.dialect.cursor() as cursor:
            cursor.execute(f"SELECT * FROM {self.dialect.quote(table.name)} LIMIT 0", [])
            description = [(column[0], column[1]) for column in cursor.description]
        if self._descriptions.get(table) != description:
            self._columns.pop(table, None)
            self._descriptions[table] = description

    def head(self, table: Table, names: Sequence[str]) -> str:
        columns = ", ".join(map(self.dialect.quote, names))
        return f"INSERT INTO {self.dialect.quote(table.name)} ({columns})"

    def param(self, value: Any) -> Any:
        """A record's value, as the driver takes it."""
        return bytes.fromhex(value["hex"]) if isinstance(value, dict) else value

    @abstractmethod
    def read_columns(self, table: Table) -> list[Column]: ...

    @abstractmethod
    def select(self, table: Table, outputs: Sequence[str], source: str, where: Sql) -> list[Row]:
        """Each row's `outputs`, and then its JSON."""
