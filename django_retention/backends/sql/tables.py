"""The half of a SQL store that reads and changes rows by key or by reference."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from django.db.models import BooleanField, Model, QuerySet
from django.db.models.expressions import RawSQL

from django_retention.backends.rows.generic import generic_references
from django_retention.backends.rows.store import Lock, Match, Row, Store
from django_retention.backends.sql.dialect import Dialect, Sql
from django_retention.plan.graph import Edge, Table


class SqlTables(Store):
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.connection = dialect.connection
        self._keys: dict[Table, tuple[str, ...]] = {}

    @property
    def seconds_exclusive(self) -> float | None:
        return self.dialect.seconds_exclusive

    def session(self) -> AbstractContextManager[None]:
        return self.dialect.session()

    def transaction(self, *, durable: bool) -> AbstractContextManager[None]:
        return self.dialect.transaction(durable=durable)

    def translating_errors(self) -> AbstractContextManager[None]:
        return self.dialect.translating_errors()

    def key(self, table: Table) -> tuple[str, ...]:
        if table not in self._keys:
            self._keys[table] = self.dialect.key(table)
        return self._keys[table]

    def keys_move(self, table: Table) -> bool:
        return "ctid" in self.key(table)

    def references(self, edge: Edge, values: Sequence[Row]) -> Match:
        if edge.content_type is None:
            return Match(edge.child, edge.columns, values)
        match = generic_references(edge, values, self.connection)
        return replace(match, values=[(self.dialect.stored(value),) for (value,) in match.values])

    def read(
        self, match: Match, columns: Sequence[str], lock: Lock = Lock.NONE, limit: int | None = None
    ) -> list[Row]:
        rows: list[Row] = []
        for where in self.conditions(match):
            tail = "" if limit is None else f" LIMIT {limit - len(rows)}"
            tail += self.dialect.lock_clause(lock)
            rows += self.dialect.query(
                self._select(self.outputs(match.table, columns), match, where, tail)
            )
        return rows

    def present(self, match: Match) -> list[Row]:
        first, *rest = self.outputs(match.table, match.columns)
        return [
            row
            for where in self.conditions(match)
            for row in self.dialect.query(self._select([f"DISTINCT {first}", *rest], match, where))
        ]

    def count(self, match: Match, limit: int | None = None) -> int:
        total = 0
        for where in self.conditions(match):
            tail = "" if limit is None else f" LIMIT {limit - total}"
            rows = self._select(["1"], match, where, tail)
            total += self.dialect.query(
                Sql(f"SELECT COUNT(*) FROM ({rows.text}) found", rows.params)
            )[0][0]
        return total

    def delete(self, match: Match) -> int:
        head = self.dialect.delete_from(match.table, match.columns)
        return sum(
            self.dialect.execute(Sql(f"{head} WHERE {each.text}", each.params))
            for each in self.conditions(match)
        )

    def update(self, match: Match, edge: Edge, value: Any) -> int:
        assert edge.field is not None
        field = edge.field
        with self.translating_errors():
            return sum(
                self._matching(field.model, where).update(**{field.name: value})
                for where in self.conditions(match)
            )

    def queryset(self, model: type[Model], match: Match) -> QuerySet[Any]:
        return self._matching(model, self.dialect.among(match.table, match.columns, match.values))

    def outputs(self, table: Table, columns: Sequence[str]) -> list[str]:
        return [self.dialect.verbatim(self.dialect.column(table, name)) for name in columns]

    def conditions(self, match: Match) -> Iterator[Sql]:
        """The match, in as many pieces as the database's limit on parameters needs."""
        size = self.dialect.most_params // len(match.columns)
        # A value in two pieces would find its rows twice.
        values = match.values if len(match.values) <= size else list(dict.fromkeys(match.values))
        for start in range(0, len(values), size):
            where = self.dialect.among(match.table, match.columns, values[start : start + size])
            if match.content_type:
                column, content_type = match.content_type
                where &= Sql(f"{self.dialect.column(match.table, column)} = %s", [content_type])
            yield where

    def _select(self, outputs: Sequence[str], match: Match, where: Sql, tail: str = "") -> Sql:
        source = self.dialect.source(match.table, match.columns)
        return Sql(
            f"SELECT {', '.join(outputs)} FROM {source} WHERE {where.text}{tail}", where.params
        )

    def _matching(self, model: type[Model], where: Sql) -> QuerySet[Any]:
        condition = RawSQL(where.text, where.params, BooleanField())
        return QuerySet(model, using=self.connection.alias).filter(condition)
