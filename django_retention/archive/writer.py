"""Stores each batch in a file of its own, before the batch commits."""

import json
import zlib
from collections.abc import Hashable, Iterable, Iterator, Sequence
from tempfile import SpooledTemporaryFile
from uuid import UUID

from django.core.files import File
from django.utils.translation import gettext as _

from django_retention.archive import names
from django_retention.archive.groups import Groups
from django_retention.archive.shelf import ArchiveError, Shelf
from django_retention.backends.base import Keeper
from django_retention.backends.records import Records
from django_retention.backends.rows.store import Key, Span, Store
from django_retention.backends.rows.units import Units
from django_retention.plan.graph import Table
from django_retention.plan.plans import Plan

ROWS_AT_ONCE = 1000
MOST_TAKEN_DIRECTLY = 10_000  # one statement's rows are all in memory
MOST_BYTES_IN_MEMORY = 8 * 2**20
FASTEST, GZIP = 1, 31


class Archiver(Keeper):
    def __init__(self, plan: Plan, records: Records, shelf: Shelf, run: UUID) -> None:
        self.plan = plan
        self.records = records
        self.shelf = shelf
        self.run = run
        self.batch = ""  # the one stored last
        size = plan.policy.batch_size
        fits = size == "auto" or size <= MOST_TAKEN_DIRECTLY
        self.deletes_directly = records.deletes_directly and fits

    def delete_expired(self, store: Store, rows: Span | Sequence[Key], limit: int) -> int:
        root = self.plan.graph.root
        texts = self.records.take(root, store, rows) or []
        if 0 < len(texts) <= limit:
            self._store([_lines(root, enumerate(texts))], len(texts))
        return len(texts)

    def before_delete(self, units: Units) -> None:
        self._store(self._pieces(units), sum(map(len, units.rows.values())))

    def _pieces(self, units: Units) -> Iterator[str]:
        groups = Groups()
        for edge in list(units.found):
            if edge.deletes:
                for (child, key), (parent, parent_key) in units.links(edge):
                    groups.join((child.name, key), (parent.name, parent_key))
        numbers: dict[Hashable, int] = {}
        for table in reversed(self.plan.graph.tables):
            keys = list(units.rows[table])
            for start in range(0, len(keys), ROWS_AT_ONCE):
                some = keys[start : start + ROWS_AT_ONCE]
                rows = self.records.dump(table, units.store, some)
                texts = dict(rows)
                if len(rows) != len(some) or texts.keys() != set(some):
                    message = _("The rows of %s could not be read by key, so none was deleted.")
                    raise ArchiveError(message % table.label)
                leaders = (groups.leader((table.name, key)) for key in some)
                owners = [numbers.setdefault(leader, len(numbers)) for leader in leaders]
                yield _lines(table, zip(owners, map(texts.__getitem__, some), strict=True))

    def _store(self, pieces: Iterable[str], rows: int) -> None:
        compressor = zlib.compressobj(FASTEST, wbits=GZIP)
        with SpooledTemporaryFile(MOST_BYTES_IN_MEMORY) as spool:
            for piece in pieces:
                # Only SQLite's text can be unencodable, and its escape is JSON's own.
                spool.write(compressor.compress(piece.encode(errors="backslashreplace")))
            spool.write(compressor.flush())
            spool.seek(0)
            self.batch = names.new_batch(self.plan.graph.root.label, self.run)
            path = names.rows_path(self.batch, rows, self.records.vendor, self.plan.alias)
            self.shelf.save(path, File(spool))


def _lines(table: Table, rows: Iterable[tuple[int, str]]) -> str:
    head = f'{{"version":{names.VERSION},"table":{json.dumps(table.label)},"unit":'
    return "".join([f'{head}{unit},"row":{text}}}\n' for unit, text in rows])
