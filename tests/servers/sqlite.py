"""SQLite files in WAL mode, behind the same interface as the database servers."""

import sqlite3
import tempfile
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class SQLite:
    folder: Path
    durable: bool
    kind = vendor = "sqlite"

    def database(self, name):
        pragmas = "PRAGMA journal_mode=WAL" + ("" if self.durable else ";PRAGMA synchronous=OFF")
        return {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": str(self.folder / f"{name}.sqlite3"),
            "OPTIONS": {"init_command": pragmas},
        }

    def url(self, name):
        return f"sqlite:///{self.database(name)['NAME']}"

    def create_database(self, name):
        with closing(sqlite3.connect(self.database(name)["NAME"])) as connection:
            connection.execute("PRAGMA journal_mode=WAL")


@contextmanager
def sqlite(*, durable=False):
    with tempfile.TemporaryDirectory(prefix="retention-sqlite-") as folder:
        yield SQLite(Path(folder), durable)
