"""Where an alias leads: its database, and the schema and role that the caller has chosen there."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from django.db import connections, transaction

POSTGRESQL = "SELECT current_database(), current_schemas(false)::text[], current_user"
MYSQL = "SELECT DATABASE(), CURRENT_ROLE()"


@dataclass(frozen=True, kw_only=True)
class Target:
    alias: str
    database: str  # its name on the server, or SQLite's resolved path
    schema: str | None = None  # on PostgreSQL, the first of the search path
    # What another connection needs to get there.
    search_path: tuple[str, ...] = field(default=(), compare=False)
    role: str | None = field(default=None, compare=False)
    tenant: tuple[Any, bool] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def current(cls, alias: str) -> Self:
        """Where this thread's connection is now. A SQL server is asked, in one query."""
        return cls.of(connections[alias])

    @classmethod
    def of(cls, connection: Any) -> Self:
        alias, name = connection.alias, str(connection.settings_dict["NAME"])
        if connection.vendor == "postgresql":
            tenant = tenant_of(connection)
            # django-tenants sets the path in a statement of its own, which a pooler may send to
            # another session unless they share a transaction.
            with transaction.atomic(alias) if tenant else nullcontext():
                name, path, role = _ask(connection, POSTGRESQL)
            return cls(
                alias=alias,
                database=name,
                schema=path[0] if path else None,
                search_path=tuple(path),
                role=role,
                tenant=tenant,
            )
        if connection.vendor == "mysql":
            name, role = _ask(connection, MYSQL)
            return cls(alias=alias, database=name or "", role=role)
        if connection.vendor == "sqlite" and not connection.is_in_memory_db():
            name = str(Path(name).resolve())
        return cls(alias=alias, database=name)

    @property
    def columns(self) -> dict[str, str]:
        """As the fields of `TableRun`, `Pause` and `PendingRemoval`."""
        return {"database": self.alias, "database_name": self.database, "schema": self.schema or ""}


def tenant_of(connection: Any) -> tuple[Any, bool] | None:
    """The arguments of django-tenants' `set_tenant`, on its engine."""
    if hasattr(connection, "set_tenant"):
        return connection.tenant, connection.include_public_schema
    return None


def _ask(connection: Any, query: str) -> Any:
    with connection.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetchone()
