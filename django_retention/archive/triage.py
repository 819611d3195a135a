"""Decides which units of one file can be restored. Writes nothing to the database."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from django.utils.translation import gettext as _

from django_retention.archive.groups import Groups
from django_retention.archive.ledger import Fate, Ledger
from django_retention.archive.reader import PIECE_ROWS
from django_retention.archive.targets import Target
from django_retention.backends.records import Record, Records, Reference
from django_retention.backends.rows.store import Row
from django_retention.plan.graph import Table


class Verdict(IntEnum):
    """Why a unit is not inserted. Of several, the last applies."""

    REFUSED = auto()
    PRESENT = auto()
    REPEATED = auto()
    OLDER = auto()
    TAKEN = auto()


FATES = {Verdict.PRESENT: Fate.LIVE, Verdict.REPEATED: None}


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    cause: str = ""
    example: str = ""


def values_of(record: Record, columns: Sequence[str]) -> Row | None:
    values = tuple(map(record.get, columns))
    return None if not values or None in values else values


def differences(archived: Record, live: Record) -> list[str]:
    return [name for name, value in archived.items() if repr(live.get(name)) != repr(value)]


class Triage:
    def __init__(self, records: Records, ledger: Ledger, root: Table) -> None:
        self._records = records
        self._ledger = ledger
        self._root = root
        self.findings: dict[int, Finding] = {}
        self.rows: defaultdict[int, Counter[Table]] = defaultdict(Counter)
        self.inserted: set[int] = set()
        self.cyclic = False
        self._order: dict[str, int] = {}
        self._offers: dict[str, tuple[int, int | None]] = {}  # a key: its unit and its row's digest
        self._needs: defaultdict[tuple[Table, Reference], dict[str, tuple[Row, set[int]]]]
        self._needs = defaultdict(dict)

    def examine(self, target: Target, rows: Sequence[tuple[int, Record]]) -> None:
        table = target.table
        self._order.setdefault(table.name, len(self._order))
        for unit, record in rows:
            self.rows[unit][table] += 1
            if table == self._root and not values_of(record, target.key):
                cause = _("without a key, a second restore would insert them again")
                self.find(unit, Finding(Verdict.REFUSED, cause, ", ".join(target.key)))
        for columns in (target.key, *target.uniques):
            self._examine_key(target, columns, rows)
        for reference in target.references:
            needs = self._needs[table, reference]
            for unit, record in rows:
                if values := values_of(record, reference.columns):
                    name = _name(reference.parent, reference.parent_columns, values)
                    needs.setdefault(name, (values, set()))[1].add(unit)

    def conclude(self) -> list[list[int]]:
        """The units to insert. Those that refer to each other are in one list."""
        dependents: defaultdict[int, list[tuple[int, Finding]]] = defaultdict(list)
        for (table, reference), needs in self._needs.items():
            position = self._order.get(reference.parent.name, -1)
            self.cyclic |= bool(needs) and position >= self._order[table.name]
            outside = {}
            for name, (values, units) in needs.items():
                owner = self._offers.get(name, (None,))[0]
                if owner is not None and units == {owner}:
                    continue
                withheld = _finding(table, reference, values, _("is not being restored"))
                fate = self._ledger.recall(name)[0]
                if owner is not None and self._fate(owner) in {Fate.RESTORED, Fate.WITHHELD}:
                    dependents[owner] += [(unit, withheld) for unit in units]
                elif fate is Fate.WITHHELD:
                    for unit in units:
                        self.find(unit, withheld)
                elif reference.enforced and fate is not Fate.RESTORED:
                    outside[name] = values, units
            self._look_outside(table, reference, outside)
        pending = list(self.findings)
        while pending:
            for unit, finding in dependents.pop(pending.pop(), ()):
                self.find(unit, finding)
                pending.append(unit)
        groups = Groups()
        for owner, others in dependents.items():
            for unit, _withheld in others:
                groups.join(unit, owner)
        together: defaultdict[Hashable, list[int]] = defaultdict(list)
        for unit in self.rows:
            if unit not in self.findings:
                together[groups.leader(unit)].append(unit)
        return list(together.values())

    def find(self, unit: int, finding: Finding) -> None:
        if unit not in self.findings or finding.verdict > self.findings[unit].verdict:
            self.findings[unit] = finding

    def remember(self) -> None:
        self._ledger.record(
            (name, fate, digest)
            for name, (unit, digest) in self._offers.items()
            if (fate := self._fate(unit, untried=Fate.WITHHELD))
        )

    def _fate(self, unit: int, untried: Fate = Fate.RESTORED) -> Fate | None:
        if finding := self.findings.get(unit):
            return FATES.get(finding.verdict, Fate.WITHHELD)
        return Fate.RESTORED if unit in self.inserted else untried

    def _examine_key(
        self, target: Target, columns: tuple[str, ...], rows: Sequence[tuple[int, Record]]
    ) -> None:
        table = target.table
        decides = table == self._root and columns == target.key
        keyed = [(*row, values) for row in rows if (values := values_of(row[1], columns))]
        live = self._live(table, columns, [values for *_row, values in keyed])
        for unit, record, values in keyed:
            name = _name(table, columns, values)
            digest = hash(repr(record)) if decides else None
            self._offers[name] = unit, digest
            fate, newest = self._ledger.recall(name)
            if decides and newest is not None:
                verdict, cause = Verdict.OLDER, _("a newer file has another version of the row")
                verdict = Verdict.REPEATED if newest == digest else verdict
            elif decides and name in live:
                verdict, cause = Verdict.TAKEN, _("a live row has the same key and other values")
                verdict = verdict if differences(record, live[name]) else Verdict.PRESENT
            elif name in live or fate is Fate.RESTORED:
                verdict, cause = Verdict.REFUSED, _("a live row of %s has the same unique value")
                cause %= table.label
            else:
                continue
            self.find(unit, Finding(verdict, cause, _example(columns, values)))

    def _look_outside(
        self, table: Table, reference: Reference, needs: dict[str, tuple[Row, set[int]]]
    ) -> None:
        parent, columns = reference.parent, reference.parent_columns
        wanted = [name for name, need in needs.items() if need[1].difference(self.findings)]
        loose: dict[str, int] = {}
        for start in range(0, len(wanted), PIECE_ROWS):
            names = wanted[start : start + PIECE_ROWS]
            live = self._live(parent, columns, [needs[name][0] for name in names])
            for name in names:
                values, units = needs[name]
                # The database may match what Python does not, as under a case-blind collation.
                if name in live or (live and self._records.find(parent, columns, [values])):
                    continue
                loose = loose or {key.casefold(): unit for key, (unit, _d) in self._offers.items()}
                for unit in units - {loose.get(name.casefold())}:
                    self.find(unit, _finding(table, reference, values, _("is gone")))

    def _live(self, table: Table, columns: Sequence[str], values: list[Row]) -> dict[str, Record]:
        found = self._records.find(table, columns, values) if values else []
        return {_name(table, columns, tuple(map(each.get, columns))): each for each in found}


def _name(table: Table, columns: Sequence[str], values: Row) -> str:
    return repr((table.name, sorted(zip(columns, values, strict=True))))


def _example(columns: Sequence[str], values: Row) -> str:
    return ", ".join(f"{name}={value!r:.80}" for name, value in zip(columns, values, strict=True))


def _finding(table: Table, reference: Reference, values: Row, state: str) -> Finding:
    names = {"table": table.label, "parent": reference.parent.label, "state": state}
    cause = _("%(table)s refers to a row of %(parent)s that %(state)s") % names
    return Finding(Verdict.REFUSED, cause, _example(reference.columns, values))
