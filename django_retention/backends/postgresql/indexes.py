"""Builds indexes on PostgreSQL without blocking writes."""

import time
from collections.abc import Sequence
from threading import Event

from django.utils.translation import gettext as _

from django_retention.backends.pinning import second_connection
from django_retention.backends.postgresql.catalogue import quoted, unindexed
from django_retention.backends.sql.dialect import Dialect, Sql
from django_retention.backends.sql.indexes import run_watched
from django_retention.plan.graph import Expression, Table

LONGEST_WAIT_SECONDS = 10.0
IS_WAITING = """
SELECT FROM pg_stat_activity
WHERE datname = current_database() AND wait_event_type = 'Lock' AND query = %s
"""


def index_statements(dialect: Dialect, table: Table, columns: Sequence[str]) -> list[str]:
    """One build for each partition, since only those can be indexed concurrently."""
    statements = []
    for leaf in unindexed(dialect, table, columns):
        name = dialect.index_name(leaf.name, columns)
        if name in leaf.invalid_indexes:
            statements.append(f"DROP INDEX CONCURRENTLY IF EXISTS {quoted(leaf.schema, name)}")
        target = f"{quoted(leaf.schema, leaf.name)} {dialect.index_columns(columns)}"
        statements.append(f"CREATE INDEX CONCURRENTLY {quoted(name)} ON {target}")
        if isinstance(columns[0], Expression):
            # Until it has statistics, the planner prefers a full scan to an expression's index.
            statements.append(f"ANALYZE {quoted(leaf.schema, leaf.name)}")
    return statements


def build_index(dialect: Dialect, statement: str, cancel: Event) -> None:
    # It runs outside a transaction, where a lock_timeout would be session state.
    last_seen_working = time.monotonic()

    def objection() -> str | None:
        nonlocal last_seen_working
        if cancel.is_set():
            return _("cancelled")
        if not dialect.query(Sql(IS_WAITING, [statement])):
            last_seen_working = time.monotonic()
        elif time.monotonic() - last_seen_working > LONGEST_WAIT_SECONDS:
            return _("it waited too long for older transactions")
        return None

    with second_connection(dialect.connection) as builder:
        builder.ensure_connection()
        run_watched(builder, statement, objection, builder.connection.cancel)
