"""Finds which documents are among the newest of their group, for `keep_last`."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from django_retention.backends.mongodb.conditions import all_of
from django_retention.backends.mongodb.documents import Documents
from django_retention.backends.mongodb.server import Document, hashable, stored
from django_retention.plan.edges import column_of
from django_retention.plan.guards import KeepLast
from django_retention.rows.store import Key, Match, Row

# Up to this size, reading groups whole is quicker than asking about each.
SMALL_GROUP = 50


class Newest:
    def __init__(self, documents: Documents, guard: KeepLast, ranked: Document) -> None:
        self._documents = documents
        self._table = guard.table
        self._count = guard.ranking.count
        self._ranked = ranked
        self._per = tuple(column_of(field, documents.connection) for field in guard.ranking.per)
        self._order = [column_of(field, documents.connection) for field in guard.ranking.order]
        self.columns = [*self._per, *self._order]

    def among(self, keys: Sequence[Key]) -> list[Key]:
        documents, table = self._documents, self._table
        groups: dict[Row, list[Key]] = defaultdict(list)
        for among in documents.conditions(documents.by_key(table, keys)):
            for row in documents.find(table, all_of(among, self._ranked), ["_id", *self._per]):
                groups[row[1:]].append(row[:1])
        members, most = Match(table, self._per, list(groups)), SMALL_GROUP * len(groups)
        if self._per and documents.count(members, most) < most:
            newest = set[Key]().union(*map(self._newest, documents.conditions(members)))
            return [key for key in keys if key in newest]
        return [key for group, rows in groups.items() for key in self._in_group(group, rows)]

    @cached_property
    def snapshot(self) -> set[Key]:
        """All that stay now, in one scan: for a dry run, which may not build the index."""
        return self._newest({})

    @property
    def stages(self) -> list[Document]:
        """Leave the documents that are ranked, and set `_newest` in each."""
        group = {f"by{n}": {"$ifNull": [f"${name}", None]} for n, name in enumerate(self._per)}
        so_far = {"$sum": 1, "window": {"documents": ["unbounded", "current"]}}
        window = {"sortBy": dict.fromkeys(self._order, -1), "output": {"_place": so_far}}
        return [
            {"$match": self._ranked},
            {"$setWindowFields": {"partitionBy": group or None, **window}},
            {"$set": {"_newest": {"$lte": ["$_place", self._count]}}},
        ]

    def _newest(self, condition: Document) -> set[Key]:
        found = self._documents.aggregate(
            self._table,
            {"$match": condition},
            *self.stages,
            {"$match": {"_newest": True}},
            {"$project": {"_id": True}},
            allowDiskUse=True,
        )
        return {(hashable(each["_id"]),) for each in found}

    def _in_group(self, group: Row, keys: list[Key]) -> list[Key]:
        same = {name: {"$eq": stored(value)} for name, value in zip(self._per, group, strict=True)}
        last_to_stay = self._documents.find(
            self._table,
            all_of(same, self._ranked),
            self._order,
            sort=[(name, -1) for name in self._order],
            skip=self._count - 1,
            limit=1,
        )
        if not last_to_stay:
            return keys
        theirs = {"$literal": [stored(value) for value in last_to_stay[0]]}
        as_new = {"$expr": {"$gte": [[f"${name}" for name in self._order], theirs]}}
        return self._documents.matching(self._table, keys, as_new)
