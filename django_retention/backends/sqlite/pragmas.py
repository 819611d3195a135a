"""Pragmas that are set for a while, and then put back."""

from typing import Any

from django_retention.backends.sql.dialect import Dialect, Sql


class Pragmas:
    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.saved: dict[str, Any] = {}

    def run(self, pragma: str) -> Any:
        rows = self.dialect.query(Sql(f"PRAGMA {pragma}"))
        return rows[0][0] if rows else None

    def set(self, name: str, value: int) -> None:
        self.saved.setdefault(name, self.run(name))
        self.run(f"{name} = {value}")

    def restore(self) -> None:
        saved, self.saved = self.saved, {}
        if self.dialect.connection.connection is not None:
            for name, value in reversed(saved.items()):
                self.run(f"{name} = {int(value)}")
