import errno
import gzip
import json
from dataclasses import dataclass
from io import StringIO

from django.core.files.storage import FileSystemStorage
from django.core.management import CommandError, call_command
from django.db import connection

from django_retention import prune
from tests.core.helpers import labels, sql

LOCAL = "django.core.files.storage.FileSystemStorage"


def policy(model, *children, **options):
    options = {"max_age": "30d", "anchor": "at", "cascade": labels(*children), **options}
    return {model._meta.app_label: {model.__name__: options}}


def archive(model, *children, **options):
    return prune(retention=policy(model, *children, archive="cold", **options))[-1]


@dataclass
class Outcome:
    out: str
    err: str


def restore(model, *arguments, fails=False):
    out, err, failed = StringIO(), StringIO(), False
    name = model if isinstance(model, str) else model._meta.label
    try:
        call_command(
            "restore_retention", name, "--archive=cold", *arguments, stdout=out, stderr=err
        )
    except CommandError as error:
        failed = True
        err.write(str(error))
    assert failed == fails, err.getvalue() or out.getvalue()
    return Outcome(out.getvalue(), err.getvalue())


def files_in(folder):
    return sorted(folder.glob("*/*/*.jsonl.gz"))


def lines_in(folder):
    return [
        json.loads(line)
        for path in files_in(folder)
        for line in gzip.decompress(path.read_bytes()).splitlines()
    ]


def numbers_in(folder):
    values = (line["row"]["n"] for line in lines_in(folder))
    return sorted(int(*n.values()) if isinstance(n, dict) else n for n in values)


def stored(*tables):
    """Every value of these models or tables, as the driver reads it."""
    names = [table if isinstance(table, str) else table._meta.db_table for table in tables]
    return {name: sorted(map(repr, _rows(name))) for name in names}


def _rows(name):
    if connection.vendor == "mongodb":
        from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS

        collection = connection.database.get_collection(name, DEFAULT_RAW_BSON_OPTIONS)
        return [bytes(document.raw) for document in collection.find()]
    name = connection.ops.quote_name(name)
    columns = "whole::text" if connection.vendor == "postgresql" else "*"
    return sql(f"SELECT {columns} FROM {name} whole")


class Filling(FileSystemStorage):
    """Has room for some files, and then for half of one."""

    def __init__(self, room, **options):
        super().__init__(**options)
        self.room = room

    def _save(self, name, content):
        name = super()._save(name, content)
        self.room -= 1
        if self.room < 0:
            with open(self.path(name), "r+b") as file:  # noqa: PTH123
                file.truncate(20)
            raise OSError(errno.ENOSPC, "No space left on device")
        return name


def fills_up(settings, folder, room):
    entry = {"BACKEND": f"{__name__}.Filling", "OPTIONS": {"location": folder, "room": room}}
    settings.STORAGES = {**settings.STORAGES, "cold": entry}
