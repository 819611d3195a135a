"""Notes each batch's files before it commits, and removes them afterwards."""

import time
from uuid import UUID, uuid4

from django.db.models import QuerySet

from django_retention.archive.names import files_folder
from django_retention.archive.writer import Archiver
from django_retention.backends.base import Keeper
from django_retention.backends.rows.units import Units
from django_retention.files.notes import Note, one_by_one, pending
from django_retention.files.survivors import NAMES_AT_ONCE, Survivors
from django_retention.files.sweep import Sweep
from django_retention.models import PendingRemoval
from django_retention.plan.file_fields import defaults_of, fields_in, label_of
from django_retention.plan.plans import Plan
from django_retention.plan.relations import column_of, table_of

# Looking for rows that still name a file may scan tables, so batches share one search: as many
# as keep it to a fifth of the time.
WORK_PER_SEARCH = 4
SHORTEST_WORK_SECONDS = 1.0
NAMES_IN_A_NOTE = 5000


class FileRemover(Keeper):
    """A note of a batch that was undone is harmless, since its rows still name their files."""

    def __init__(
        self, plan: Plan, run: UUID, archiver: Archiver | None, notices: list[str]
    ) -> None:
        self._plan = plan
        self._archiver = archiver
        self._notices = notices
        self._table = {"database": plan.alias, "model": plan.graph.root.label}
        self._run = run
        self._id = uuid4()
        self._survivors = Survivors(plan.alias)
        self._waiting = 0
        self._due_at = 0.0
        self._seconds_per_file = 0.0

    def resume(self) -> None:
        self._sweep_all(pending(**self._table).exclude(run=self._run))

    def before_delete(self, units: Units) -> None:
        names = {}
        for field in fields_in(self._plan.graph):
            column = column_of(field, self._plan.connection)
            rows = units.store.read(units.by_key(table_of(field.model)), [column])
            found = {name for (name,) in rows if name and isinstance(name, str)}
            if found := found - defaults_of(field):
                names[label_of(field)] = sorted(found)
        archiver = self._archiver
        for label, found_names in names.items():
            for start in range(0, len(found_names), NAMES_IN_A_NOTE):
                note = Note(
                    names={label: found_names[start : start + NAMES_IN_A_NOTE]},
                    written_at=time.time(),
                    archive=archiver.shelf.alias if archiver else None,
                    folder=files_folder(archiver.batch) if archiver else "",
                )
                with units.store.translating_errors():
                    pending().create(
                        **self._table, run=self._run, keeper=self._id, files=note.as_json()
                    )
                self._waiting += len(note)

    def after_commit(self) -> None:
        work_ends_at = time.monotonic() + self._waiting * self._seconds_per_file
        if work_ends_at >= self._due_at or self._waiting >= NAMES_AT_ONCE - NAMES_IN_A_NOTE:
            self.finish()

    def finish(self) -> None:
        if self._waiting:
            self._waiting = 0
            self._sweep_all(pending(keeper=self._id))

    def _sweep_all(self, removals: QuerySet[PendingRemoval]) -> None:
        some: list[PendingRemoval] = []
        files = 0
        for removal in one_by_one(removals):
            if (files := files + (size := len(Note.of(removal)))) > NAMES_AT_ONCE:
                self._sweep(some)
                some, files = [], size
            some.append(removal)
        if some:
            self._sweep(some)

    def _sweep(self, removals: list[PendingRemoval]) -> None:
        began, sweep = time.monotonic(), Sweep(removals, self._survivors)
        sweep.run()
        self._notices += [each for each in sweep.notices if each not in self._notices]
        now = time.monotonic()
        self._seconds_per_file = (now - began - sweep.search_seconds) / max(sweep.files, 1)
        self._due_at = now + max(WORK_PER_SEARCH * sweep.search_seconds, SHORTEST_WORK_SECONDS)
