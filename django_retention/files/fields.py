"""File fields, and where their storages keep a name."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path

from django.apps import apps
from django.core.files.storage import FileSystemStorage, Storage
from django.db.models import FileField, Value

from django_retention.plan.graph import Graph, Table
from django_retention.plan.relations import table_of

SKEW_SECONDS = 2.0  # by which a storage's clock may run ahead of ours


def label_of(field: FileField) -> str:
    return f"{field.model._meta.label}.{field.name}"


def defaults_of(field: FileField) -> set[str]:
    """The names that new rows get, whether from Django or from the database."""
    stored = field.db_default.value if isinstance(field.db_default, Value) else field.db_default
    return {str(field.get_default() or ""), stored if isinstance(stored, str) else ""} - {""}


def fields_of(table: Table) -> list[FileField]:
    fields = table.model._meta.local_concrete_fields if table.model else ()
    return [field for field in fields if isinstance(field, FileField)]


def fields_in(graph: Graph) -> list[FileField]:
    return [field for table in reversed(graph.tables) for field in fields_of(table)]


def every_field() -> Iterator[FileField]:
    for model in apps.get_models():
        if not model._meta.proxy:
            yield from fields_of(table_of(model))


def root_of(storage: Storage) -> str:
    """A prefix that makes a name the same in all storages that reach the same file.

    Storages of an unknown kind all look alike, so that in doubt a file stays.
    """
    if isinstance(storage, FileSystemStorage):
        return f"file:{Path(storage.location).resolve().as_posix().rstrip('/')}/"
    bucket = getattr(storage, "bucket_name", None) or getattr(storage, "azure_container", "")
    location = str(getattr(storage, "location", "") if bucket else "").strip("/")
    return f"{bucket}:{location}/" if location else f"{bucket}:"


def place_of(root: str, name: str) -> str:
    return root + posixpath.normpath(name)


def is_as_noted(storage: Storage, name: str, moment: float) -> bool:
    """Whether the file is there, and is no later upload, whose row may not be committed yet."""
    if isinstance(storage, FileSystemStorage) and not os.path.isfile(storage.path(name)):  # noqa: PTH113
        return False
    try:
        return storage.get_modified_time(name).timestamp() <= moment + SKEW_SECONDS
    except NotImplementedError:
        return storage.exists(name)
    except Exception:
        if storage.exists(name):  # each storage has its own error for a missing file
            raise
        return False
