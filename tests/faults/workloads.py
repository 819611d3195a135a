"""Tables to prune, each with a record of what must stay that the pruner cannot reach."""

import gzip
import json
from collections import Counter
from datetime import timedelta
from itertools import count, islice
from threading import RLock

from django.db import connection, transaction
from django.db.models import F
from django.utils import timezone

from tests.core.helpers import ago, sql
from tests.faults.tables.models import Case, Claim, Mark, Note, Reading, Scan, Slice


def numbers(model):
    return Counter(model.objects.values_list("n", flat=True))


class Rows:
    model = Reading
    size = 600
    options = {"batch_size": 20}
    workers = 1
    children = {}  # how many rows of each model a unit has

    def __init__(self, random, folder):
        self.random = random
        self.folder = folder
        self.lock = RLock()
        self.made = set()
        self.staying = set()
        self.unsure = set()  # the writer never heard how its write ended
        self.old = []
        self._numbers = count()

    @property
    def policy(self):
        cascade = {"cascade": [model._meta.label for model in self.children]}
        return {"max_age": "30d", "anchor": "at", **(self.children and cascade), **self.options}

    @property
    def arguments(self):
        retention = {"tables": {self.model.__name__: self.policy}}
        return {"retention": retention, "workers": self.workers}

    def set_up(self):
        self.staying.update(self.add([None, ago(29)]))
        self.replenish()

    def tear_down(self):
        pass

    def replenish(self):
        with self.lock:
            self.old = sorted(self.expired())
            self.old += self.add(self.old_times(self.size - len(self.old)))

    def old_times(self, rows):
        """Some are equal, and they are stored in no order."""
        past = ago(400)
        return [past + timedelta(minutes=self.random.randrange(self.size)) for _ in range(rows)]

    def add(self, times):
        fresh = list(islice(self._numbers, len(times)))
        self.unsure.update(fresh)
        with transaction.atomic():
            self.create([self.model(n=n, at=at) for n, at in zip(fresh, times, strict=True)])
        self.unsure.difference_update(fresh)
        self.made.update(fresh)
        return fresh

    def create(self, rows):
        self.model.objects.bulk_create(rows)

    def write(self, random):
        if random.random() < 0.3:
            self.staying.update(self.add([timezone.now()]))
        elif (n := random.choice(self.old)) not in self.unsure:
            self.unsure.add(n)
            if self.keep(n):
                self.staying.add(n)
            self.unsure.remove(n)

    def keep(self, n):
        """Makes an old row one that must stay. False if it has already gone."""
        return self.model.objects.filter(n=n).update(at=timezone.now())

    def present(self):
        return set(numbers(self.model))

    def expired(self):
        return self.present() - self.staying - self.unsure

    def check(self):
        with self.lock:
            # A killed call's last commit can land between these reads.
            before = self.present()
            found = {model: numbers(model) for model in self.children}
            after = self.present()
            assert not self.staying - after, "Rows that should stay are gone."
            for model, rows in found.items():
                assert not set(rows) - before - self.unsure, "Children outlived their parents."
                short = {n for n in after - self.unsure if rows[n] != self.children[model]}
                assert not short, "Units are half deleted."
            if "archive" in self.options:
                self.check_archived(self.made - after)

    def check_archived(self, gone):
        lines = {model._meta.label: set() for model in (self.model, *self.children)}
        for path in self.folder.glob("cold/*/*/*.jsonl.gz"):
            for line in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
                lines[line["table"]].add(json.dumps(line["row"], sort_keys=True))
        for model, rows in {self.model: 1, **self.children}.items():
            values = (json.loads(row)["n"] for row in lines[model._meta.label])
            archived = Counter(int(*n.values()) if isinstance(n, dict) else n for n in values)
            assert not {n for n in gone if archived[n] < rows}, "Deleted rows are not archived."

    def check_finished(self):
        with self.lock:
            self.check()
            assert not self.expired(), "Expired rows are left."
            self.model.objects.update(n=F("n"))  # would wait on a lock that was left
            if connection.vendor == "postgresql":
                assert not sql("SELECT indexrelid::regclass FROM pg_index WHERE NOT indisvalid")


class Units(Rows):
    model = Case
    size = 150
    options = {"batch_size": 10}
    children = {Note: 2, Mark: 4}

    def set_up(self):
        claimed = self.add(self.old_times(5))
        for case in Case.objects.filter(n__in=claimed):
            Claim.objects.create(n=case.n, case=case)
        self.staying.update(claimed)
        super().set_up()

    def create(self, rows):
        super().create(rows)
        fresh = {"n__in": [row.n for row in rows]}
        cases = list(Case.objects.filter(**fresh))
        Note.objects.bulk_create(Note(n=case.n, case=case) for case in cases * 2)
        notes = list(Note.objects.filter(**fresh))
        Mark.objects.bulk_create(Mark(n=note.n, note=note) for note in notes * 2)


class SharedRows(Rows):
    workers = 3


class ArchivedRows(Rows):
    options = {**Rows.options, "archive": "cold"}


class ArchivedUnits(Units):
    options = {**Units.options, "archive": "cold"}


class Files(Rows):
    model = Scan
    size = 150
    options = {"batch_size": 10, "delete_files": True}

    def create(self, rows):
        (self.folder / "default").mkdir(exist_ok=True)
        for row in rows:
            row.file = f"{row.n}.txt"
            (self.folder / "default" / row.file.name).touch()
        super().create(rows)

    def files(self):
        return {int(path.stem) for path in self.folder.glob("default/*.txt")}

    def check(self):
        with self.lock:
            super().check()
            files = self.files()
            assert not set(numbers(Scan)) - files, "Rows have lost their files."

    def check_finished(self):
        with self.lock:
            super().check_finished()
            assert not self.files() - self.staying - self.unsure, "Files outlived their rows."


class IndexBuild(Rows):
    """So few rows are old that a call is mostly the build."""

    size = 20

    def set_up(self):
        self.staying.update(self.add([ago(1)] * 10_000))
        super().set_up()

    def replenish(self):
        super().replenish()
        table = self.model._meta.db_table
        if connection.vendor == "mongodb":
            collection = connection.get_collection(table)
            names, drop = collection.index_information(), collection.drop_index
        else:
            with connection.cursor() as cursor:
                names = connection.introspection.get_constraints(cursor, table)
            place = f" ON {table}" * (connection.vendor == "mysql")

            def drop(name):
                sql(f"DROP INDEX {name}{place}")

        for name in names:
            if name.startswith("retention_"):
                drop(name)


class Partitions(Rows):
    model = Slice
    size = 80
    options = {"strategy": "partitions"}

    def set_up(self):
        self._days = count(10_000, -1)
        sql(
            "CREATE TABLE slice (id bigserial, n int, at timestamptz) PARTITION BY RANGE (at)",
            "CREATE TABLE young PARTITION OF slice "
            f"FOR VALUES FROM ('{ago(40).date()}') TO ('{ago(-40).date()}')",
        )
        self.staying.update(self.add([ago(29)]))
        self.replenish()

    def tear_down(self):
        sql("DROP TABLE slice")

    def old_times(self, rows):
        times = []
        while len(times) < rows:
            moment = ago(next(self._days))
            day = moment.date()
            sql(
                f"CREATE TABLE slice_{day:%Y%m%d} PARTITION OF slice "
                f"FOR VALUES FROM ('{day}') TO ('{day + timedelta(days=1)}')"
            )
            times += [moment] * 10
        return times

    def check_finished(self):
        super().check_finished()
        assert not sql("SELECT tablename FROM pg_tables WHERE tablename ~ '^slice_'")
