"""Cascades on a server without transactions, in such a way that a crash loses nothing.

The documents that are about to go are first written to a journal collection. They are then deleted,
with their condition rechecked. Only the children of those that are seen to be gone follow, level by
level in the same way, after which the entry is removed. The next call finishes any entry that a
crash has left.
"""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from bson import ObjectId

from django_retention.backends.mongodb.conditions import all_of
from django_retention.backends.mongodb.server import Document, hashable, stored, translating_errors
from django_retention.backends.mongodb.store import MongoStore
from django_retention.plan.expiry import current_time
from django_retention.plan.graph import Action, Edge, Table
from django_retention.plan.guards import Guard, Inherited, KeepLast, NotDue
from django_retention.rows.ancestry import kept_by
from django_retention.rows.store import Key, Match, Row
from django_retention.rows.units import Units

JOURNAL = Table("django_retention_unfinished")
MOST_IN_AN_ENTRY = 1000
# Until then, another runner may be just about to delete the documents in its entry.
ABANDONED_AFTER = timedelta(hours=1)


@dataclass(frozen=True)
class JournalEntry:
    """Documents that were about to go, as `Units.columns` reads them."""

    id: ObjectId
    table: Table
    rows: Sequence[Row]
    ours: bool


def unfinished(store: MongoStore) -> list[JournalEntry]:
    graph = store.plan.graph
    tables = {table.name: table for table in graph.tables}
    entries = []
    for entry in store.documents(JOURNAL, {"root": graph.root.name, "table": {"$in": [*tables]}}):
        table = tables[entry["table"]]
        columns = Units(graph, store).columns(table)
        named = (dict(zip(entry["columns"], row, strict=True)) for row in entry["rows"])
        rows = [tuple(hashable(row.get(name)) for name in columns) for row in named]
        entries.append(JournalEntry(entry["_id"], table, rows, ours=False))
    return entries


@dataclass
class JournaledDelete:
    """Each document is deleted only after the one that it belongs to is seen to be gone."""

    store: MongoStore
    guards: Sequence[Guard]
    parents: int = 0
    deleted: Counter[Table] = field(default_factory=Counter)
    changed: Counter[Edge] = field(default_factory=Counter)
    entries: deque[JournalEntry] = field(default_factory=deque)

    def __post_init__(self) -> None:
        self._graph = self.store.plan.graph
        self._columns = Units(self._graph, self.store).columns
        self._journal = self.store.server.database[JOURNAL.name]

    def remove_parents(self, rows: Sequence[Row]) -> None:
        root = self._graph.root
        try:
            self._take(root, rows, self.store.condition)
        finally:
            self.parents = self.deleted[root]

    def finish(self) -> None:
        while self.entries:
            entry = self.entries.popleft()
            alive = set(self.store.matching(entry.table, [row[:1] for row in entry.rows], {}))
            gone = [row for row in entry.rows if row[:1] not in alive]
            cleared = [self._follow(edge, gone) for edge in self._edges(entry.table)]
            abandoned = current_time() - entry.id.generation_time > ABANDONED_AFTER
            if all(cleared) and (entry.ours or abandoned or not alive):
                with translating_errors():
                    self._journal.delete_one({"_id": entry.id})

    def _edges(self, table: Table) -> list[Edge]:
        return [edge for edge in self._graph.edges_from(table) if not edge.protects]

    def _take(self, table: Table, rows: Sequence[Row], recheck: Document) -> None:
        held = [
            self.store.guard_condition(guard)
            for guard in self.guards
            # These read other documents, so no delete can recheck them.
            if guard.table == table and not isinstance(guard, KeepLast | Inherited)
            if not (isinstance(guard, NotDue) and guard.exempt)
        ]
        recheck = all_of(recheck, {"$nor": held} if held else {})
        for start in range(0, len(rows), MOST_IN_AN_ENTRY):
            some = rows[start : start + MOST_IN_AN_ENTRY]
            if self._edges(table):
                self._record(table, some)
            self.deleted[table] += self.store.delete_keys(table, [row[:1] for row in some], recheck)

    def _record(self, table: Table, rows: Sequence[Row]) -> None:
        entry = {
            "root": self._graph.root.name,
            "table": table.name,
            "columns": self._columns(table),
            "rows": [[stored(value) for value in row] for row in rows],
        }
        with translating_errors():
            self.entries.append(
                JournalEntry(self._journal.insert_one(entry).inserted_id, table, rows, ours=True)
            )

    def _follow(self, edge: Edge, gone: Sequence[Row]) -> bool:
        """Deal with what referred to these. False if some of it has to stay for now."""
        values = self._referred(edge, gone)
        # A new document may have taken the place of one that went, and its children with it.
        taken = self.store.present(Match(edge.parent, edge.parent_columns, list(values.values())))
        match = self.store.references(edge, list(set(values.values()).difference(taken)))
        child = edge.child
        if not edge.deletes:
            frozen = [guard for guard in self.guards if guard.freezes and guard.table == child]
            if any(kept_by(self.store, each, self.store.read(match, ["_id"])) for each in frozen):
                return False
            if edge.value and self.store.count(match, 1):  # the value may itself create a row
                self.changed[edge] += self.store.update(match, edge, edge.value())
            return True
        if not any(self._graph.edges_from(child)) and all(g.table != child for g in self.guards):
            self.deleted[child] += self.store.delete(match)
            return True
        for belongs in self.store.conditions(match):
            rows = self.store.find(child, belongs, self._columns(child))
            protected = self._protected(child, rows)
            self._take(child, [row for row in rows if row[:1] not in protected], belongs)
        return not self.store.count(match, 1)

    def _protected(self, table: Table, rows: Sequence[Row]) -> set[Key]:
        """Those that have gained a protector or a hold since their unit was checked."""
        protected: set[Key] = set()
        for guard in self.guards:
            if guard.table == table and isinstance(guard, Inherited):
                protected.update(kept_by(self.store, guard, [row[:1] for row in rows]))
        for edge in self._graph.edges_from(table):
            if edge.action is Action.PROTECT:
                values = self._referred(edge, rows)
                used = set(self.store.present(self.store.references(edge, list(values.values()))))
                protected.update(key for key, value in values.items() if value in used)
        return protected

    def _referred(self, edge: Edge, rows: Sequence[Row]) -> dict[Key, Row]:
        positions = [self._columns(edge.parent).index(name) for name in edge.parent_columns]
        values = {row[:1]: tuple(row[position] for position in positions) for row in rows}
        return {key: value for key, value in values.items() if None not in value}
