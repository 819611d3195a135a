"""Walks a table page by page, where its anchor index would visit a page for every row."""

from typing import Any

from django_retention.backends.postgresql.catalogue import regclass
from django_retention.backends.rows.store import Key, Row, Span
from django_retention.backends.sql.dialect import Sql
from django_retention.backends.sql.indexes import anchor_index
from django_retention.backends.sql.store import SqlStore

FEWEST_ROWS = 50_000
SMALLEST_SHARE = 0.05
SCATTERED = """
SELECT reltuples FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
JOIN pg_stats s ON (s.schemaname, s.tablename, s.attname) = (nspname, relname, %s)
WHERE c.oid = to_regclass(%s) AND NOT relhassubclass AND abs(correlation) < 0.5
"""
# A sequential scan may begin in the middle, to keep another company.
FROM_THE_START = "SET LOCAL enable_seqscan = off; "


class PostgreSQLStore(SqlStore):
    """In storage order a row's ctid stands in for its anchor, as a place in the walk only."""

    def is_scattered(self) -> bool:
        (column,) = anchor_index(self.plan)[1]
        rows = self.dialect.query(Sql(SCATTERED, [column, *regclass(self.dialect, self.root)]))
        return bool(rows) and self.estimate().rows >= max(FEWEST_ROWS, rows[0][0] * SMALLEST_SHARE)

    def anchor_at(self, lower: Any | None, offset: int, *, inclusive: bool = True) -> Any | None:
        if not self.in_storage_order:
            return super().anchor_at(lower, offset, inclusive=inclusive)
        where = self._placed(">=" if inclusive else ">", lower or "(0,0)")
        rows = self._scan(self._expired.select(["ctid::text"], where, f" LIMIT 1 OFFSET {offset}"))
        return rows[0][0] if rows else None

    def anchors_every(self, lower: Any, size: int, count: int) -> list[Any | None]:
        if not self.in_storage_order:
            return super().anchors_every(lower, size, count)
        outputs, limit = ["ctid", "row_number() OVER () - 1 AS n"], f" LIMIT {size * count + 1}"
        rows = self._expired.select(outputs, self._placed(">=", lower), limit)
        every = f"SELECT ctid::text FROM ({rows.text}) found WHERE n > 0 AND mod(n, {size}) = 0"
        return [*(place for (place,) in self._scan(Sql(every, rows.params))), None][:count]

    def scan_by_anchor(self, lower: Any, limit: int) -> list[Row]:
        if not self.in_storage_order:
            return super().scan_by_anchor(lower, limit)
        outputs = ["ctid::text", *self._key_outputs()]
        where = self._placed(">=", lower)
        return self._scan(self._expired.select(outputs, where, f" LIMIT {limit}"))

    def scan_by_key(self, anchor: Any | None, after: Key | None, limit: int) -> list[Key]:
        if not self.in_storage_order or anchor is None:
            return super().scan_by_key(anchor, after, limit)
        return self._scan(self._expired.select(self._key_outputs(), self._placed("=", anchor)))

    def _within(self, span: Span) -> Sql:
        if not self.in_storage_order:
            return super()._within(span)
        where = self._placed(">=", span.lower)
        return where if span.upper is None else where & Sql("ctid < %s::tid", [span.upper])

    def _placed(self, operator: str, place: str) -> Sql:
        return Sql(f"ctid {operator} %s::tid", [place]) & self.dialect.recheck(
            self.root, self._where
        )

    def _scan(self, statement: Sql) -> list[Row]:
        return self.dialect.query(Sql(FROM_THE_START + statement.text, statement.params))
