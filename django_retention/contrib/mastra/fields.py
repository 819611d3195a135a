"""Mastra's JSON and array columns."""

from typing import Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.sql.compiler import SQLCompiler

from django_retention.contrib.mastra.stores import LIBSQL, reads_json

# A run in one of these states is waiting for somebody or something, and can still be resumed.
IDLE_STATUSES = ("suspended", "waiting", "paused")


class JsonField(models.JSONField):
    """On libSQL either text or a JSONB blob. A SQLite too old to read a blob gives its bytes."""

    def select_format(self, compiler: SQLCompiler, sql: str, params: Any) -> Any:
        connection = compiler.connection
        if connection.vendor == LIBSQL and reads_json(connection):
            return f"CASE typeof({sql}) WHEN 'blob' THEN json({sql}) ELSE {sql} END", (*params,) * 3
        return super().select_format(compiler, sql, params)

    def from_db_value(self, value: Any, expression: Any, connection: BaseDatabaseWrapper) -> Any:
        if isinstance(value, bytes):
            return value
        return super().from_db_value(value, expression, connection)


class SnapshotField(JsonField):
    pass


@SnapshotField.register_lookup
class Idle(models.Lookup):
    """`snapshot__idle=True` or `False`. Never NULL, so that every run is one or the other."""

    lookup_name = "idle"
    prepare_rhs = False

    def as_sqlite(self, compiler: SQLCompiler, _connection: BaseDatabaseWrapper) -> Any:
        return self._compare(compiler, "json_extract({}, '$.status')")

    def as_postgresql(self, compiler: SQLCompiler, _connection: BaseDatabaseWrapper) -> Any:
        # Stores that began on an early Mastra still have a text column.
        return self._compare(compiler, "{}::jsonb ->> 'status'")

    def as_mql(self, *_args: object, **_kwargs: object) -> dict[str, Any]:
        return {"snapshot.status": {"$in" if self.rhs else "$nin": list(IDLE_STATUSES)}}

    def _compare(self, compiler: SQLCompiler, status: str) -> tuple[str, tuple[Any, ...]]:
        column, params = compiler.compile(self.lhs)
        operator = "IN" if self.rhs else "NOT IN"
        placeholders = ", ".join(["%s"] * len(IDLE_STATUSES))
        sql = f"COALESCE({status.format(column)}, '') {operator} ({placeholders})"
        return sql, (*params, *IDLE_STATUSES)


class TagsField(models.Field):
    """A list of strings. Django's ArrayField would make psycopg a dependency."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str:
        return "text[]"
