"""Copies a file to the archive before it is removed."""

from django.db.models import FileField

from django_retention.archive.returns import copy_name
from django_retention.archive.shelf import Shelf
from django_retention.files.storages import is_as_noted


def make_copy(shelf: Shelf, folder: str, field: FileField, name: str, noted_at: float) -> None:
    path = f"{folder}/{copy_name(field, name)}"
    try:
        # A storage that writes in place can be left with part of a copy.
        if (begun := shelf.storage.exists(path)) and not (
            is_as_noted(field.storage, name, noted_at)
            and shelf.storage.size(path) < field.storage.size(name)
        ):
            return
        source = field.storage.open(name)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return
    with source:
        if begun:
            shelf.storage.delete(path)
        shelf.save(path, source)
