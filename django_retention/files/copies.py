"""Copies a file to the archive before it can be removed."""

from contextlib import suppress

from django.db.models import FileField

from django_retention.archive.shelf import Shelf
from django_retention.archive.storages import downloaded
from django_retention.archive.uploads import copy_name
from django_retention.files.storages import is_as_noted
from django_retention.plan.file_fields import label_of


def make_copy(shelf: Shelf, folder: str, field: FileField, name: str, noted_at: float) -> None:
    path = f"{folder}/{copy_name(label_of(field), name)}"
    # `Shelf.save` raises none of these.
    with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
        # A storage that writes in place can be left with part of a copy.
        if (begun := shelf.storage.exists(path)) and not (
            is_as_noted(field.storage, name, noted_at)
            and shelf.storage.size(path) < field.storage.size(name)
        ):
            return
        with downloaded(field.storage, name) as source:
            if begun:
                shelf.storage.delete(path)
            shelf.save(path, source)
