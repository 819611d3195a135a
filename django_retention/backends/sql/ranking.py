"""Finds which rows are among the newest of their group, for `keep_last`."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from django_retention.backends.rows.store import Key, Row
from django_retention.backends.sql.dialect import Sql
from django_retention.backends.sql.tables import SqlTables
from django_retention.plan.plans import KeepLast
from django_retention.plan.relations import column_of


class Newest:
    def __init__(self, tables: SqlTables, guard: KeepLast) -> None:
        self._tables = tables
        self._dialect = tables.dialect
        self._table = guard.table
        self._count = guard.ranking.count
        self._per = [column_of(field, tables.connection) for field in guard.ranking.per]
        self._order = [column_of(field, tables.connection) for field in guard.ranking.order]
        self.index = guard.table, (*self._per, *self._order)

    def among(self, keys: Sequence[Key]) -> list[Key]:
        """Those that stay are a prefix of their group, so all groups are bisected at once."""
        kept: list[Key] = []
        undecided = self._grouped(keys)
        first_round = True
        while undecided:
            # Mostly none stays, which the newest one proves.
            probes = [0 if first_round else len(rows) // 2 for _nulls, rows in undecided]
            by_nulls = defaultdict(list)
            for (nulls, rows), probe in zip(undecided, probes, strict=True):
                by_nulls[nulls].append(rows[probe])
            outranked = {key for item in by_nulls.items() for key in self._outranked(*item)}
            remaining = []
            for (nulls, rows), probe in zip(undecided, probes, strict=True):
                stays = rows[probe] not in outranked
                kept += rows[: probe + 1] if stays else []
                if rest := rows[probe + 1 :] if stays else rows[:probe]:
                    remaining.append((nulls, rest))
            undecided, first_round = remaining, False
        return kept

    @cached_property
    def snapshot(self) -> set[Key]:
        """All that stay now, in one scan: for a dry run, which may not build the index."""
        key = self._tables.key(self._table)
        aliases = [f"key{position}" for position in range(len(key))]
        inner = [f"{name} AS {alias}" for name, alias in zip(self._own(key), aliases, strict=True)]
        groups = f"PARTITION BY {', '.join(self._own(self._per))} " if self._per else ""
        place = f"ROW_NUMBER() OVER ({groups}ORDER BY {_descending(self._own(self._order))})"
        statement = (
            f"SELECT {', '.join(self._dialect.verbatim(alias) for alias in aliases)} FROM ("
            f"SELECT {', '.join(inner)}, {place} AS place FROM {self._name} "
            f"WHERE {self._own(self._order)[0]} IS NOT NULL) ranked WHERE place <= {self._count}"
        )
        return set(self._dialect.query(Sql(statement)))

    def _grouped(self, keys: Sequence[Key]) -> list[tuple[tuple[bool, ...], list[Key]]]:
        """Each group's keys, newest first, with which of its values are NULL."""
        key = self._tables.key(self._table)
        outputs = ", ".join(self._tables.outputs(self._table, [*key, *self._per]))
        order = self._own(self._order)
        groups = []
        for where in self._tables.conditions(self._tables.by_key(self._table, keys)):
            statement = (
                f"SELECT {outputs} FROM {self._dialect.source(self._table, key)} "
                f"WHERE {where.text} AND ({order[0]} IS NULL) IS FALSE "
                f"ORDER BY {_descending(order)}"
            )
            found: dict[Row, list[Key]] = defaultdict(list)
            for row in self._dialect.query(Sql(statement, where.params)):
                found[row[len(key) :]].append(row[: len(key)])
            groups += [(tuple(v is None for v in group), rows) for group, rows in found.items()]
        return groups

    def _outranked(self, nulls: Sequence[bool], keys: Sequence[Key]) -> list[Key]:
        """Those of these rows that are older than the last of their group to stay."""
        per, order = (
            [f"newer.{self._dialect.quote(n)}" for n in ns] for ns in (self._per, self._order)
        )
        same_group = [
            f"{theirs} IS NULL" if null else f"{theirs} = {ours}"
            for theirs, ours, null in zip(per, self._own(self._per), nulls, strict=True)
        ]
        condition = (
            f"(SELECT ({', '.join(order)}) > ({', '.join(self._own(self._order))}) "
            f"FROM {self._dialect.source(self._table, self.index[1], alias='newer')} "
            f"WHERE {' AND '.join([*same_group, f'{order[0]} IS NOT NULL'])} "
            f"ORDER BY {_descending([*per, *order])} LIMIT 1 OFFSET {self._count - 1})"
        )
        match = self._tables.by_key(self._table, keys)
        outputs = ", ".join(self._tables.outputs(self._table, match.columns))
        head = f"SELECT {outputs} FROM {self._dialect.source(self._table, match.columns)} WHERE"
        return [
            key
            for where in self._tables.conditions(match)
            for key in self._dialect.query(
                Sql(f"{head} {where.text} AND {condition}", where.params)
            )
        ]

    @property
    def _name(self) -> str:
        return self._dialect.quote(self._table.name)

    def _own(self, columns: Sequence[str]) -> list[str]:
        return [self._dialect.column(self._table, name) for name in columns]


def _descending(columns: Sequence[str]) -> str:
    return ", ".join(f"{column} DESC" for column in columns)
