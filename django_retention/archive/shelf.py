"""The storage that holds an archive. A file is there whole and durably, or not at all."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.files import File
from django.core.files.storage import FileSystemStorage, storages
from django.utils.translation import gettext as _

from django_retention.archive.storages import is_public, list_folder
from django_retention.config.errors import Code, ConfigError

UNFINISHED = ".partial"
NOT_OTHERS = 0o770
MOST_BYTES_IN_MEMORY = 8 * 2**20


class ArchiveError(Exception):
    pass


class Shelf:
    def __init__(self, alias: str) -> None:
        self.alias = alias
        self.storage = storages[alias]
        # S3 and GCS hold all of a download in memory unless they are given a limit.
        if getattr(self.storage, "max_memory_size", None) == 0:
            self.storage.max_memory_size = MOST_BYTES_IN_MEMORY  # type: ignore[attr-defined]
        options: Any = settings.STORAGES[alias].get("OPTIONS", {})
        # Not the FILE_UPLOAD_* settings, which are meant for a web server to read.
        self._file_mode = (options.get("file_permissions_mode") or 0o600) & NOT_OTHERS
        self._folder_mode = (options.get("directory_permissions_mode") or 0o700) & ~0o007
        self._prepared: Path | None = None

    def check_private(self) -> None:
        if is_public(self.storage):
            message = _("The storage `%s` makes its files public.") % self.alias
            raise ConfigError(Code.VALUE, message, _("Archive to a private storage."))

    def save(self, name: str, content: "File[bytes]") -> None:
        try:
            if isinstance(self.storage, FileSystemStorage):
                self._save_locally(name, content)
            elif (saved := self.storage.save(name, content)) != name:
                raise ArchiveError(_("it was saved as %s, where no restore would look") % saved)
        except Exception as error:
            message = _("The storage `%(alias)s` could not store %(name)s: %(error)s")
            names = {"alias": self.alias, "name": name, "error": error}
            raise ArchiveError(message % names) from error

    def listing(self, folder: str) -> tuple[list[str], list[str]]:
        """The folders and the files in it."""
        try:
            return list_folder(self.storage, folder)
        except FileNotFoundError:
            return [], []
        except Exception as error:
            message = _("The storage `%(alias)s` could not list %(name)s: %(error)s")
            names = {"alias": self.alias, "name": folder, "error": error}
            raise ArchiveError(message % names) from error

    def _save_locally(self, name: str, content: "File[bytes]") -> None:
        path = Path(self.storage.path(name))
        self._prepare(path.parent)
        draft = f"{name}.{os.urandom(4).hex()}{UNFINISHED}"
        try:
            # Through the storage, since a subclass may encrypt what it writes.
            draft = self.storage.save(draft, content)
            written = Path(self.storage.path(draft))
            written.chmod(self._file_mode)
            _sync(written)
            written.replace(path)
        except BaseException:
            with suppress(OSError):
                self.storage.delete(draft)
            raise
        _sync_folder(path.parent)

    def _prepare(self, folder: Path) -> None:
        """Make the folder, and make durable each name on the way to it."""
        if folder == self._prepared and folder.is_dir():
            return
        root = Path(self.storage.path(""))
        for each in reversed([folder, *folder.parents]):
            if root in each.parents or not each.is_dir():
                each.mkdir(self._folder_mode if each.is_relative_to(root) else 0o777, exist_ok=True)
                _sync_folder(each.parent)
        self._prepared = folder


def _sync(path: Path, flags: int = os.O_RDWR) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _sync_folder(path: Path) -> None:
    if os.name == "posix":
        _sync(path, os.O_RDONLY)
