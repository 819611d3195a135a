"""Which files some row still names."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from functools import cache, reduce
from operator import or_
from typing import Any

from django.db import connections, router, transaction
from django.db.models import FileField, Model, Q, QuerySet

from django_retention.backends import backend_for
from django_retention.files.storages import place_of, root_of
from django_retention.history.db import bare, on_the_primary
from django_retention.plan.file_fields import defaults_of, every_field
from django_retention.plan.target import ask, tenant_of

NAMES_AT_ONCE = 30_000  # within every server's limit on parameters
# A file has endless spellings, so names that are not in their plainest form are all read.
ODD_SPELLINGS = [
    *(("contains", part) for part in ("//", "./", "\\", ":/")),
    ("startswith", "/"),
    *(("endswith", end) for end in ("/", "/.")),
]
IS_REPLICA = {"postgresql": "SELECT pg_is_in_recovery()", "mysql": "SELECT @@read_only"}
# One that the role cannot enter is another site's.
SCHEMAS = """
SELECT nspname::text, pg_table_is_visible(c.oid)
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid
WHERE relname = %s AND attname = %s AND relkind IN ('r', 'p', 'v', 'm', 'f')
  AND relpersistence <> 't' AND has_schema_privilege(n.oid, 'USAGE')
"""


class Survivors:
    """Asks every file field of the project, in every database and schema that has its table."""

    def __init__(self, alias: str) -> None:
        self._alias = alias
        self._tables: dict[str, list[str]] = {}
        self._is_writable = cache(_is_writable)

    def named(self, files: Mapping[str, Set[str]]) -> set[str]:
        """Takes places, each with the names by which deleted rows knew it."""
        named = set()
        spellings = cache(lambda root: _spellings(root, files))
        for field in every_field():
            for root, alias, schema in self._sources(field):
                if names := spellings(root):
                    for found in (defaults_of(field), _stored(field, alias, schema, names)):
                        named |= {p for name in found if (p := place_of(root, name)) in files}
        return named

    def _sources(self, field: FileField) -> Iterator[tuple[str, str | None, str | None]]:
        """The root of the storage, the alias and the schema of each table with the field."""
        root = root_of(field.storage)
        yield root, None, None  # its defaults count even where it has no table
        for alias in self._aliases(field.model):
            connection = connections[alias]
            if here := self._has_table(alias, field.model):
                yield root, alias, None
            if connection.vendor == "postgresql":
                with on_the_primary(alias), connection.cursor() as cursor:
                    cursor.execute(SCHEMAS, [bare(field.model._meta.db_table), field.column])
                    schemas = cursor.fetchall()
                for schema, visible in schemas:
                    theirs = _root_in(connection, schema, field) or root
                    if not (visible and here and theirs == root):
                        yield theirs, alias, schema

    def _aliases(self, model: type[Model]) -> list[str]:
        aliases = dict.fromkeys([router.db_for_write(model), self._alias])
        others = (alias for alias in connections if alias not in aliases)
        allowed = (alias for alias in others if router.allow_migrate_model(alias, model))
        return [*aliases, *filter(self._is_writable, allowed)]

    def _has_table(self, alias: str, model: type[Model]) -> bool:
        table, connection = model._meta.db_table, connections[alias]
        is_home = alias == router.db_for_write(model)
        allowed = router.allow_migrate_model(alias, model)
        if "." in table:  # tables of other schemas are not listed
            return is_home or (allowed and alias == self._alias)
        # One that should be there is asked even if unlisted, as when our role may not see it.
        if is_home and allowed and model._meta.can_migrate(connection):
            return True
        if alias not in self._tables:
            with on_the_primary(alias):
                self._tables[alias] = connection.introspection.table_names(include_views=True)
        fold = str.lower if connection.features.ignores_table_name_case else str
        return fold(bare(table)) in map(fold, self._tables[alias])


def _is_writable(alias: str) -> bool:
    """A replica that lags would name every file whose row has just gone."""
    connection = connections[alias]
    if connection.settings_dict["TEST"].get("MIRROR") or connection.vendor == "unknown":
        return False
    try:
        if connection.vendor == "mongodb":
            connection.get_collection(alias)  # type: ignore[attr-defined]
        else:
            connection.cursor().close()
    except AssertionError:  # Django's test runner bars the databases that a test does not use
        return False
    query = IS_REPLICA.get(connection.vendor)
    return not query or ask(connection, query)[0] in {False, "OFF"}


def _root_in(connection: Any, schema: str, field: FileField) -> str | None:
    """Under django-tenants, a storage may have a folder for each tenant."""
    if not (tenant := tenant_of(connection)):
        return None
    connection.set_schema(schema)
    try:
        with suppress(AttributeError):  # it asks the tenant for more than its schema
            return root_of(field.storage)
        return None
    finally:
        connection.set_tenant(*tenant)


def _spellings(root: str, files: Mapping[str, Set[str]]) -> list[str]:
    """The plain names by which a storage reaches these files."""
    return sorted(
        spelling
        for place, names in files.items()
        for spelling in {place.removeprefix(root), *map(posixpath.normpath, names)}
        if place_of(root, spelling) == place
    )


def _stored(
    field: FileField, alias: str | None, schema: str | None, names: Sequence[str]
) -> Iterator[str]:
    """Those of the names that a row holds, and every name that is oddly spelt."""
    if alias is None:
        return
    everything: QuerySet[Model] = QuerySet(field.model, using=alias)
    # Not DISTINCT, by which MySQL would merge names that differ in case.
    rows = everything.order_by().values_list(field.name, flat=True)
    odd = reduce(or_, (Q((f"{field.name}__{test}", part)) for test, part in ODD_SPELLINGS))
    size = NAMES_AT_ONCE
    if connections[alias].vendor == "sqlite":
        connections[alias].ensure_connection()
        size = min(size, backend_for(alias).most_params)  # type: ignore[attr-defined]
    for start in range(0, len(names), size):
        among = Q((f"{field.name}__in", names[start : start + size]))
        found = rows.filter(among if start else among | odd)
        with on_the_primary(alias), _seeing_every_row(alias):
            yield from _in_schema(found, schema, field) if schema else found.iterator()


@contextmanager
def _seeing_every_row(alias: str) -> Iterator[None]:
    """On PostgreSQL, a query that row security would narrow fails instead."""
    if connections[alias].vendor != "postgresql":
        yield
        return
    with transaction.atomic(alias):  # which a cursor on the server needs too, behind a pooler
        with connections[alias].cursor() as cursor:
            cursor.execute("SET LOCAL row_security = off")
        yield
        transaction.set_rollback(True, alias)  # or in a TestCase the setting would stay


def _in_schema(rows: QuerySet[Any], schema: str, field: FileField) -> Iterator[str]:
    connection = connections[rows.db]
    text, params = rows.query.get_compiler(rows.db).as_sql()
    table, column, schema = (
        '"{}"'.format(name.replace('"', '""').replace("%", "%%"))
        for name in (bare(field.model._meta.db_table), str(field.column), schema)
    )
    with connection.chunked_cursor() as cursor:
        cursor.execute(f"WITH {table} AS (SELECT {column} FROM {schema}.{table}) {text}", params)
        yield from (name for (name,) in cursor)
