"""Walks a table page by page, where its anchor index would visit a page for every row."""

from typing import Any

from django_retention.backends.sql.dialect import Sql
from django_retention.backends.sql.store import SqlStore
from django_retention.rows.store import Key, Row, Span

# A sequential scan may begin in the middle, to keep another company.
FROM_THE_START = "SET LOCAL enable_seqscan = off; "


class StorageOrderStore(SqlStore):
    """A row's ctid stands in for its anchor, as a place in the walk only."""

    def anchor_at(self, lower: Any | None, offset: int, *, inclusive: bool = True) -> Any | None:
        where = self._placed(">=" if inclusive else ">", lower or "(0,0)")
        rows = self._scan(self._expired.select(["ctid::text"], where, f" LIMIT 1 OFFSET {offset}"))
        return rows[0][0] if rows else None

    def anchors_every(self, lower: Any, size: int, count: int) -> list[Any | None]:
        outputs, limit = ["ctid", "row_number() OVER () - 1 AS n"], f" LIMIT {size * count + 1}"
        rows = self._expired.select(outputs, self._placed(">=", lower), limit)
        every = f"SELECT ctid::text FROM ({rows.text}) found WHERE n > 0 AND mod(n, {size}) = 0"
        return [*(place for (place,) in self._scan(Sql(every, rows.params))), None][:count]

    def scan_by_anchor(self, lower: Any, limit: int) -> list[Row]:
        outputs = ["ctid::text", *self._key_outputs()]
        where = self._placed(">=", lower)
        return self._scan(self._expired.select(outputs, where, f" LIMIT {limit}"))

    def scan_by_key(self, anchor: Any | None, after: Key | None, limit: int) -> list[Key]:
        if anchor is None:
            return super().scan_by_key(anchor, after, limit)
        return self._scan(self._expired.select(self._key_outputs(), self._placed("=", anchor)))

    def _within(self, span: Span) -> Sql:
        where = self._placed(">=", span.lower)
        return where if span.upper is None else where & Sql("ctid < %s::tid", [span.upper])

    def _placed(self, operator: str, place: str) -> Sql:
        expired = self.dialect.recheck(self.root, self._where)
        return Sql(f"ctid {operator} %s::tid", [place]) & expired

    def _scan(self, statement: Sql) -> list[Row]:
        return self.dialect.query(Sql(FROM_THE_START + statement.text, statement.params))
