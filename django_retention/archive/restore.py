"""Loads a model's archive back, file by file."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from datetime import date
from threading import Event

from django.conf import settings
from django.utils.translation import gettext as _

from django_retention.archive.ages import Ages
from django_retention.archive.finding import Entry, find_entries
from django_retention.archive.ledger import Ledger
from django_retention.archive.loader import Loader
from django_retention.archive.names import files_folder
from django_retention.archive.reader import opened
from django_retention.archive.returns import Returns
from django_retention.archive.shelf import ArchiveError, Shelf
from django_retention.archive.targets import Target, find_table
from django_retention.archive.triage import Finding, Triage, Verdict
from django_retention.backends import backend_for
from django_retention.backends.records import records_for
from django_retention.config.faults import Refusal
from django_retention.plan.graph import Table

QUIET = {Verdict.PRESENT, Verdict.REPEATED}


@dataclass(kw_only=True)
class Restore:
    root: Table
    shelf: Shelf
    ages: Ages
    warn: Callable[[str], None]
    cancel: Event
    since: date = date.min
    until: date = date.max
    run: str | None = None
    database: str | None = None
    adapt: bool = False
    dry_run: bool = False

    files: int = 0
    failures: int = 0
    restored: Counter[Table] = field(default_factory=Counter)
    left: Counter[Verdict] = field(default_factory=Counter)  # rows of the root table

    def execute(self) -> None:
        entries = find_entries(self.shelf, self.root.label, self.since, self.until, self.fail)
        destinations: dict[str, _Destination] = {}
        with ExitStack() as stack:
            for entry in entries:
                if self.cancel.is_set():
                    return
                if self.run not in {None, entry.name.run}:
                    continue
                self.files += 1
                alias = self.database or entry.name.database
                try:
                    if alias not in destinations:
                        destinations[alias] = _Destination(self, alias, stack)
                    destinations[alias].load(entry)
                except Exception as error:
                    ours = isinstance(error, ArchiveError | Refusal)
                    cause = str(error) if ours else f"{type(error).__name__}: {error}"
                    self.fail(f"{entry.name.path}: {cause}")

    def fail(self, message: str) -> None:
        self.failures += 1
        self.warn(message)


class _Destination:
    def __init__(self, restore: Restore, alias: str, stack: ExitStack) -> None:
        if alias not in settings.DATABASES:
            message = _("it came from `%s`, which DATABASES lacks. Name another with --database.")
            raise ArchiveError(message % alias)
        backend = backend_for(alias)
        self._restore = restore
        self._records = records_for(backend)
        self._targets: dict[str, Target] = {}
        self._said: set[str] = set()
        self._ledger = stack.enter_context(closing(Ledger()))
        self._loader = Loader(self._records, self._target_of, restore.cancel)
        stack.enter_context(self._records.session())

    def load(self, entry: Entry) -> None:
        restore, name = self._restore, entry.name
        if name.vendor != self._records.vendor:
            message = _("it holds values as %(theirs)s stores them, and the database is %(ours)s.")
            raise ArchiveError(message % {"theirs": name.vendor, "ours": self._records.vendor})
        triage = Triage(self._records, self._ledger, restore.root)
        with opened(restore.shelf, name) as contents:
            for piece in contents:
                target = self._target_of(piece.label)
                triage.examine(target, [(unit, target.fit(row)) for unit, row in piece.rows])
            groups = triage.conclude()
            try:
                if restore.dry_run:
                    triage.inserted = {unit for group in groups for unit in group}
                elif groups:
                    place = restore.shelf, files_folder(name.batch), self._records.connection
                    files = Returns(*place) if entry.has_files else None
                    self._loader.load(contents, triage, groups, files)
            finally:
                triage.remember()
                self._report(name.path, triage)
            for piece in contents if triage.inserted else ():
                rows = (row for unit, row in piece.rows if unit in triage.inserted)
                restore.ages.note(self._records, self._target_of(piece.label).table, rows)

    def _report(self, path: str, triage: Triage) -> None:
        restore = self._restore
        for unit in triage.inserted:
            restore.restored.update(triage.rows[unit])
        alike: defaultdict[tuple[Verdict, str], list[tuple[Finding, int]]] = defaultdict(list)
        for unit, finding in triage.findings.items():
            rows = triage.rows[unit][restore.root]
            restore.left[finding.verdict] += rows
            if finding.verdict not in QUIET:
                alike[finding.verdict, finding.cause].append((finding, rows))
        for (verdict, cause), found in alike.items():
            message = _("%(path)s: %(rows)s left in the archive: %(cause)s (%(example)s).") % {
                "path": path,
                "rows": f"{sum(rows for _finding, rows in found):,}",
                "cause": cause,
                "example": found[0][0].example,
            }
            (restore.fail if verdict is Verdict.REFUSED else restore.warn)(message)
        for notice in (each for target in self._targets.values() for each in target.notices):
            if notice not in self._said:
                self._said.add(notice)
                restore.warn(f"{path}: {notice}")

    def _target_of(self, label: str) -> Target:
        if label not in self._targets:
            table = find_table(label)
            self._targets[label] = Target(self._records, table, adapt=self._restore.adapt)
        return self._targets[label]
