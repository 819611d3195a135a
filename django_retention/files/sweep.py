"""Removes the files of some notes, except those that must stay."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from django.core.exceptions import SuspiciousOperation
from django.db.models import FileField
from django.utils.translation import gettext as _

from django_retention.archive.shelf import Shelf
from django_retention.files.copies import make_copy
from django_retention.files.notes import Note, one_by_one, pending
from django_retention.files.storages import is_as_noted, place_of, root_of
from django_retention.files.survivors import Survivors
from django_retention.models import PendingRemoval
from django_retention.plan.file_fields import label_of

MOST_FAILURES = 20  # after which the storage is taken to be down


class FileError(Exception):
    pass


class Sweep:
    def __init__(self, removals: Sequence[PendingRemoval], survivors: Survivors) -> None:
        self._notes = {removal.pk: Note.of(removal) for removal in removals}
        self._survivors = survivors
        self._root = cache(lambda field: root_of(field.storage))
        self._shelf = cache(Shelf)
        self._failed: dict[str, tuple[str, Exception]] = {}
        self.files = sum(map(len, self._notes.values()))
        self.search_seconds = 0.0
        self.notices: dict[str, None] = {}

    def run(self) -> None:
        files: dict[str, tuple[FileField, str, float]] = {}
        spellings: defaultdict[str, set[str]] = defaultdict(set)
        for note in sorted(self._notes.values(), key=lambda each: each.written_at):
            for field, name in note:
                place = self._place(field, name)
                files[place] = field, name, note.written_at
                spellings[place].add(name)
                # Even one that stays for now: the row that shares it may have no archive.
                self._copy(note, field, name)
        began = time.monotonic()
        doomed = files.keys() - self._survivors.named(spellings)
        self.search_seconds = time.monotonic() - began
        if doomed:
            self._copy_for_others(doomed)
        for place in doomed - self._failed.keys():
            field, name, written_at = files[place]
            with self._attempt(field, name):
                if is_as_noted(field.storage, name, written_at):
                    field.storage.delete(name)
        self._settle()

    def _copy_for_others(self, doomed: set[str]) -> None:
        """Another worker's batch may have named the same file, and not have copied it yet."""
        for note in map(Note.of, one_by_one(pending().exclude(pk__in=list(self._notes)))):
            for field, name in note if note.archive else ():
                if self._place(field, name) in doomed:
                    self._copy(note, field, name)

    def _copy(self, note: Note, field: FileField, name: str) -> None:
        if note.archive:
            with self._attempt(field, name):
                make_copy(self._shelf(note.archive), note.folder, field, name, note.written_at)

    def _settle(self) -> None:
        """Only what failed stays noted."""
        for pk, note in self._notes.items():
            names = defaultdict(list)
            for field, name in note if self._failed else ():
                if self._place(field, name) in self._failed:
                    names[label_of(field)].append(name)
            if names:
                pending(pk=pk).update(files=replace(note, names=dict(names)).as_json())
            else:
                pending(pk=pk).delete()
        if self._failed:
            raise self._error()

    def _error(self) -> FileError:
        name, cause = next(iter(self._failed.values()))
        message = _(
            "Files of deleted rows could not be removed, and the next call tries again. "
            "The first is %(name)s: %(cause)s"
        )
        error = FileError(message % {"name": name, "cause": cause})
        error.__cause__ = cause
        return error

    @contextmanager
    def _attempt(self, field: FileField, name: str) -> Iterator[None]:
        try:
            yield
        except SuspiciousOperation:
            message = _("%s named files outside its storage, which were left alone.")
            self.notices[message % label_of(field)] = None
        except Exception as error:
            self._failed.setdefault(self._place(field, name), (name, error))
            if len(self._failed) >= MOST_FAILURES:
                raise self._error()  # noqa: B904

    def _place(self, field: FileField, name: str) -> str:
        return place_of(self._root(field), name)
