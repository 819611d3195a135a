"""Where django-storages' backends differ from what Django's `Storage` promises."""

import mimetypes
import posixpath
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from django.core.files import File
from django.core.files.storage import FileSystemStorage


def is_azure(storage: Any) -> bool:
    return hasattr(storage, "azure_container")


def list_folder(storage: Any, folder: str) -> tuple[list[str], list[str]]:
    """The names of the folders and the files in it."""
    if not is_azure(storage):
        folders, files = storage.listdir(folder)
        return folders, list(filter(None, files))  # GCS lists a folder's own marker as ""
    # Azure's `listdir` gives the full path of every blob at any depth.
    prefix = posixpath.join(storage.location, folder, "").lstrip("/")
    blobs = storage.client.walk_blobs(name_starts_with=prefix, timeout=storage.timeout)
    names = [blob.name.removeprefix(prefix) for blob in blobs]
    folders = [name[:-1] for name in names if name.endswith("/")]
    return folders, [name for name in names if name and not name.endswith("/")]


def is_public(storage: Any) -> bool:
    if is_azure(storage):
        from azure.core.exceptions import HttpResponseError

        with suppress(HttpResponseError):  # a token for blobs may not ask about their container
            return bool(storage.client.get_container_properties().public_access)
    parameters = getattr(storage, "object_parameters", None) or {}
    acl = parameters.get("ACL") or parameters.get("acl") or getattr(storage, "default_acl", None)
    return str(acl).startswith(("public", "authenticated"))


@contextmanager
def downloaded(storage: Any, name: str) -> Iterator["File[bytes]"]:
    """The stored bytes, in a local file. A missing one raises `FileNotFoundError` at once."""
    if type(storage) is FileSystemStorage:  # a subclass may decrypt into what cannot seek
        with storage.open(name) as stored:
            yield stored
        return
    with TemporaryFile() as local:
        # Azure and GCS mark a name that ends in .gz as gzip-encoded, and their clients unpack it:
        # Azure's piece by piece, which fails from the second piece on.
        encoded = mimetypes.guess_type(name)[1] is not None
        if is_azure(storage) and not storage.exists(name):  # its `open` does not look
            raise FileNotFoundError(name)
        with storage.open(name) as stored:
            if encoded and is_azure(storage) and hasattr(stored, "_path"):
                blob = storage.client.download_blob(
                    stored._path, decompress=False, timeout=storage.timeout
                )
                blob.readinto(local)
            elif encoded and hasattr(stored, "blob"):
                stored.blob.download_to_file(local, raw_download=True)
            else:
                shutil.copyfileobj(stored, local)
        local.seek(0)
        yield File(local)


def relative_name(storage: Any, name: str) -> str:
    """The plain spelling of a name, which is the only one that `save` takes."""
    if isinstance(storage, FileSystemStorage):
        return Path(storage.path(name)).relative_to(storage.location).as_posix()
    return posixpath.normpath(name.replace("\\", "/")).lstrip("/")
