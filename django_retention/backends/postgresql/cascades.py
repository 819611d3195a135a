"""The proof that no cascade was added, sent together with the COMMIT."""

from functools import cached_property
from typing import TYPE_CHECKING

from django.db import DataError

from django_retention.backends.postgresql.catalogue import regclass
from django_retention.backends.sql.cascades import CascadeCheck
from django_retention.backends.sql.dialect import Sql
from django_retention.compat import atomic_depth
from django_retention.rows.store import Busy

if TYPE_CHECKING:
    from django_retention.backends.postgresql.backend import PostgreSQL

# pg_constraint has no index on the referenced table, but each such constraint has a trigger there.
ACTING = """FROM pg_trigger WHERE tgrelid = ANY({}) AND tgfoid IN (
    '"RI_FKey_cascade_del"'::regproc, '"RI_FKey_setnull_del"'::regproc,
    '"RI_FKey_setdefault_del"'::regproc)"""
TABLES = "%s::regclass[]::oid[]"
FAMILIES = f"""ARRAY(WITH RECURSIVE family(oid) AS (SELECT unnest({TABLES})
    UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid) TABLE family)"""
# Plain SQL cannot raise an error, but it can read this as a number.
ADDED = "django-retention found a new cascade: "


class PostgreSQLCascadeCheck(CascadeCheck):
    dialect: "PostgreSQL"
    proven: list[int] | None
    _has_failed = False
    _written: tuple[tuple[int, ...], str] | None = None

    def version(self) -> list[int]:
        acting = self._acting
        statement = Sql(f"SELECT oid {acting.text} ORDER BY oid", acting.params)
        return [oid for (oid,) in self.dialect.query(statement)]

    def before_batch(self) -> None:
        if self.graph.edges or self._has_failed:  # otherwise there should be no such trigger at all
            super().before_batch()

    def before_commit(self) -> None:
        connection = self.dialect.connection
        # Django's own commit then finds nothing to send. In a TestCase there is none.
        statement = self._proof(tuple(self.proven or ()))
        try:
            if connection.in_atomic_block:
                self.dialect.execute(
                    Sql(statement.replace("%", "%%") + "; COMMIT" * (atomic_depth(connection) <= 1))
                )
            else:
                # On the fast path nothing else has run since the delete, which set the target.
                with connection.wrap_database_errors:
                    connection.connection.execute(f"{statement}; COMMIT", prepare=False)
        except DataError as error:
            if ADDED not in str(error):
                raise
            self.proven, self._has_failed = None, True
            raise Busy(str(error)) from error

    def _proof(self, known: tuple[int, ...]) -> str:
        if self._written is None or self._written[0] != known:
            acting = self._acting
            proof = f"SELECT ('{ADDED}' || oid)::int {acting.text} AND oid <> ALL(%s::oid[])"
            ops = self.dialect.connection.ops
            self._written = known, ops.compose_sql(proof, [*acting.params, list(known)])
        return self._written[1]

    @cached_property
    def _acting(self) -> Sql:
        whole = [table for table in self.tables if table in self.graph.tables]
        families = any(self.dialect.shape(table).has_children for table in whole)
        names = [name for table in self.tables for name in regclass(self.dialect, table)]
        return Sql(ACTING.format(FAMILIES if families else TABLES), [names])
