"""Where a file's rows came from, and which migrations had been applied there."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from django.db.migrations.recorder import MigrationRecorder

from django_retention.history.db import seconds_of


@dataclass(frozen=True, kw_only=True)
class Origin:
    database: str
    schema: str | None = None  # that held the table, which need not be the caller's
    anchor: str | None = None  # the column
    migrations: dict[str, list[str]] = field(default_factory=dict)  # by app

    @classmethod
    def parse(cls, value: object) -> Self | None:
        match value:
            case {
                "database": str(database),
                "schema": str() | None as schema,
                "anchor": str() | None as anchor,
                "migrations": dict(migrations),
            }:
                return cls(database=database, schema=schema, anchor=anchor, migrations=migrations)
        return None


class AppliedMigrations:
    """A database's `django_migrations`, which it may lack."""

    def __init__(self, connection: Any) -> None:
        recorder = MigrationRecorder(connection)
        rows = recorder.migration_qs.order_by()
        self._rows = rows if recorder.has_table() else rows.none()

    def of(self, apps: Collection[str]) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {app: [] for app in sorted(apps)}
        for app, name in sorted(self._rows.filter(app__in=apps).values_list("app", "name")):
            names[app].append(name)
        return names

    def by(self, moment: datetime, app: str) -> list[str]:
        rows = self._rows.filter(app=app).values_list("name", "applied")
        return [name for name, applied in rows if seconds_of(applied) <= moment.timestamp()]
