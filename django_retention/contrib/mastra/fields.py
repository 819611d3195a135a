"""Mastra's JSON and array columns."""

from typing import Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.sql.compiler import SQLCompiler

from django_retention.contrib.mastra.stores import LIBSQL, reads_json

# A run in one of these states is waiting for somebody or something, and can still be resumed.
IDLE_STATUSES = ("suspended", "waiting", "paused")
# Legal in JSON text, but not in jsonb: NUL, and half of a surrogate pair.
UNSTORABLE = r"\\u(0000|[dD][89a-fA-F]\w\w)"

# MongoDB cannot parse JSON text in a match, so this pattern steps over whole strings and nested
# values until the outermost object's own "status". A step's status is deeper, and does not count.
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_PLAIN = r'[^"{}\[\]]++'
_NESTED = rf"([{{\[](?:{_STRING}|{_PLAIN}|(?1))*+[}}\]])"
_KEY = r'"status"\s*+:\s*+'
_UP_TO_STATUS = rf"\A\s*+\{{(?:(?!{_KEY}){_STRING}|{_PLAIN}|{_NESTED})*+"
_IDLE_VALUE = f'"(?:{"|".join(IDLE_STATUSES)})"'
IDLE_TEXT = rf"{_UP_TO_STATUS}{_KEY}{_IDLE_VALUE}"
NOT_IDLE_TEXT = rf"{_UP_TO_STATUS}(?:{_KEY}(?!{_IDLE_VALUE})|\}})"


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
    """`snapshot__idle=True` or `False`. Mastra also reads a snapshot that is a string of JSON."""

    lookup_name = "idle"
    prepare_rhs = False

    def as_sqlite(self, compiler: SQLCompiler, _connection: BaseDatabaseWrapper) -> Any:
        status = """COALESCE({0} ->> '$.status', CASE
            WHEN json_type({0}) = 'text' AND json_valid({0} ->> '$')
            THEN {0} ->> '$' ->> '$.status'
        END)"""
        return self._compare(compiler, status)

    def as_postgresql(self, compiler: SQLCompiler, _connection: BaseDatabaseWrapper) -> Any:
        # Stores that began on an early Mastra still have a text column.
        stored = f"""
            CASE pg_typeof({{0}}) WHEN 'jsonb'::regtype THEN {{0}}::jsonb
            ELSE {_parsed("{0}::text")} END
        """
        status = f"""(
            SELECT CASE jsonb_typeof(snapshot) WHEN 'string' THEN {_parsed("snapshot ->> 0")}
            ELSE snapshot END ->> 'status' FROM (SELECT {stored} OFFSET 0) stored (snapshot)
        )"""
        return self._compare(compiler, status)

    def as_mql(self, *_args: object, **_kwargs: object) -> dict[str, Any]:
        # Each pattern has to match, so text that MongoDB cannot read is neither, and stays.
        text = {"snapshot": {"$regex": IDLE_TEXT if self.rhs else NOT_IDLE_TEXT}}
        document = {"snapshot": {"$not": {"$type": "string"}}, **self.as_partial_filter()}
        return {"$or": [document, text]}

    def as_partial_filter(self) -> dict[str, Any]:
        """For a TTL index, which cannot read text, and so never expires such a run."""
        return {"snapshot.status": {"$in" if self.rhs else "$nin": list(IDLE_STATUSES)}}

    def _compare(self, compiler: SQLCompiler, status: str) -> tuple[str, tuple[Any, ...]]:
        column, params = compiler.compile(self.lhs)
        operator = "IN" if self.rhs else "NOT IN"
        placeholders = ", ".join(["%s"] * len(IDLE_STATUSES))
        sql = f"COALESCE({status.format(column)}, '') {operator} ({placeholders})"
        return sql, (*params * status.count("{0}"), *IDLE_STATUSES)


def _parsed(text: str) -> str:
    """PostgreSQL's SQL for the object in some text. Each escape stays one, of another character."""
    cleaned = rf"regexp_replace({text}, $${UNSTORABLE}$$, $$\\u0020$$, 'g')"
    return rf"CASE WHEN {text} ~ $$^\s*[\x7b\x22]$$ THEN {cleaned}::jsonb END"


class TagsField(models.Field):
    """A list of strings. Django's ArrayField would make psycopg a dependency."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str:
        return "text[]"
