"""A `Q`, compiled once by Django and then reused in every batch's SQL."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from django.core.exceptions import EmptyResultSet, FullResultSet
from django.db.models import Model, Q
from django.db.models.lookups import Exact
from django.db.models.sql import Query

from django_retention.backends.sql.dialect import Sql


class Selection:
    def __init__(
        self,
        connection: Any,
        model: type[Model],
        condition: Q,
        anchor: str | None = None,
        *,
        alias: str | None = None,
    ) -> None:
        query = Query(model)
        table = query.get_initial_alias()
        query.add_q(condition)
        if alias:
            query.change_aliases({table: alias})
        compiler = query.get_compiler(connection=connection)
        self.anchor = compiler.compile(query.resolve_ref(anchor))[0] if anchor else ""
        try:
            text, params = compiler.compile(query.where)
        except EmptyResultSet:
            text, params = "1 = 0", []
        except FullResultSet:
            text, params = "1 = 1", []
        self.where = Sql(f"({text})", list(params))
        self._tables, self._table_params = compiler.get_from_clause()
        self.pinned = set(_pinned_columns(query))
        joins = len(self._tables) > 1
        self.self_contained = not joins and not re.search(r"\bSELECT\b", text, re.IGNORECASE)

    def source(self, where: Sql | None = None, hint: str = "") -> Sql:
        """`hint` is for the model's own table."""
        where = where or self.where
        tables = " ".join([self._tables[0] + hint, *self._tables[1:]])
        return Sql(f"{tables} WHERE {where.text}", [*self._table_params, *where.params])

    def select(
        self, columns: Sequence[str], where: Sql | None = None, tail: str = "", hint: str = ""
    ) -> Sql:
        source = self.source(where, hint)
        return Sql(f"SELECT {', '.join(columns)} FROM {source.text}{tail}", source.params)


def _pinned_columns(query: Query) -> Iterator[str]:
    """Those of the model's own table that the condition allows only one value."""
    conditions: Any = query.where.children
    for each in conditions:
        own = isinstance(each, Exact) and getattr(each.lhs, "alias", None) == query.base_table
        # Not a boolean, which is written without the `=` that an index needs.
        if own and isinstance(each.rhs, str | int) and not isinstance(each.rhs, bool):
            yield each.lhs.target.column
