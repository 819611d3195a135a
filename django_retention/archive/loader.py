"""Inserts the units of one file, each whole or not at all."""

from collections.abc import Callable, Sequence
from itertools import groupby
from threading import Event

from django.utils.translation import gettext as _

from django_retention.archive.reader import Contents
from django_retention.archive.returns import Returns
from django_retention.archive.targets import Target
from django_retention.archive.triage import Finding, Triage, Verdict, differences, values_of
from django_retention.backends.records import Record, Records
from django_retention.config.faults import listing
from django_retention.engine.patience import patiently
from django_retention.plan.graph import Table


class _Rewritten(Exception):  # noqa: N818
    """A trigger changed rows on their way in, and has been marked to be silenced."""


class Loader:
    """Lasts for a whole restore on one database."""

    def __init__(self, records: Records, target_of: Callable[[str], Target], cancel: Event) -> None:
        self._records = records
        self._target_of = target_of
        self._cancel = cancel
        self._silenced: set[Table] = set()

    def load(
        self, contents: Contents, triage: Triage, groups: Sequence[list[int]], files: Returns | None
    ) -> None:
        """What the database rejects is halved, down to the units that are at fault."""
        pending = [groups]
        while pending and not self._cancel.is_set():
            some = pending.pop()
            units = {unit for group in some for unit in group}
            try:
                patiently(lambda: self._commit(contents, triage, units, files), self._cancel)  # noqa: B023
            except _Rewritten:
                pending.append(some)
            except self._records.rejections as error:
                if middle := len(some) // 2:
                    pending += [some[middle:], some[:middle]]
                    continue
                cause = str(error).partition("\n")[0]
                finding = Finding(Verdict.REFUSED, _("the database rejected them"), cause[:300])
                for unit in units:
                    triage.find(unit, finding)
            else:
                triage.inserted |= units

    def _commit(
        self, contents: Contents, triage: Triage, units: set[int], files: Returns | None
    ) -> None:
        for piece in contents if files else ():  # first, so that no row is ever without its file
            target = self._target_of(piece.label)
            for unit, record in piece.rows:
                if files and unit in units:
                    files.put_back(target.table, record)
        with self._records.transaction(cyclic=triage.cyclic, silenced=self._silenced):
            for piece in contents:
                target = self._target_of(piece.label)
                rows = [target.fit(record) for unit, record in piece.rows if unit in units]
                if files:
                    rows = [files.renamed(target.table, record) for record in rows]
                for _columns, alike in groupby(rows, key=tuple if target.columns else bool):
                    records = list(alike)
                    self._records.insert(target.table, records, target.defaults(records[0]))
                self._read_back(target, rows)

    def _read_back(self, target: Target, rows: Sequence[Record]) -> None:
        table, key = target.table, target.key
        keyed = {repr(values): (values, row) for row in rows if (values := values_of(row, key))}
        stored = self._records.find(table, key, [values for values, _row in keyed.values()])
        changed = {
            column
            for live in stored
            if (archived := keyed.get(repr(values_of(live, key))))
            for column in differences(archived[1], live)
        }
        if changed and len(stored) == len(rows) == len(keyed):
            if table not in self._silenced and self._records.rewrites_inserts(table):
                self._silenced.add(table)
                raise _Rewritten
            message = _(
                "The database stored other values in %(columns)s of %(table)s than the archive "
                "holds: a trigger changed them, or the column has another type now."
            )
            names = {"columns": listing(sorted(changed)), "table": table.label}
            target.notices[message % names] = None
