"""Builds the indexes that a plan needs, or says what to run."""

from collections.abc import Callable, Sequence
from functools import partial
from threading import Event
from typing import Any

from django.db import DatabaseError
from django.utils.translation import gettext as _

from django_retention.backends.cancellable import Cancellable
from django_retention.backends.sql.dialect import Dialect, IndexUnavailable
from django_retention.compat import shared_between_threads
from django_retention.plan.edges import column_of, table_of
from django_retention.plan.graph import Expression, Table
from django_retention.plan.plans import Plan
from django_retention.rows.store import Busy

Index = tuple[Table, Sequence[str]]


def anchor_index(plan: Plan) -> Index:
    anchor = plan.policy.anchor
    return table_of(anchor.model), (column_of(anchor, plan.connection),)


def companion_indexes(plan: Plan) -> list[Index]:
    edges = plan.graph.edges
    return [(e.child, e.columns) for e in edges if isinstance(e.columns[0], Expression)]


def ensure_index(dialect: Dialect, index: Index, cancel: Event) -> list[str]:
    """A notice, if it is still missing afterwards."""
    if dialect.has_index(*index):
        return []
    return build(dialect, index[0], dialect.index_statements(*index), cancel)


def build(dialect: Dialect, table: Table, statements: list[str], cancel: Event) -> list[str]:
    try:
        while statements:
            if cancel.is_set():
                raise IndexUnavailable(_("cancelled"))
            dialect.build_index(statements[0], cancel)
            del statements[0]
    except (DatabaseError, Busy, IndexUnavailable) as error:
        message = _(
            "The index on %(table)s could not be built (%(cause)s), so pruning is slower. "
            "To build it, run: %(sql)s;"
        )
        cause = str(error).partition("\n")[0]
        return [message % {"table": table.name, "cause": cause, "sql": "; ".join(statements)}]
    return []


def run_watched(
    builder: Any,
    statement: str,
    objection: Callable[[], str | None],
    interrupt: Callable[[], object],
) -> None:
    """Run a statement on another connection, until it ends or there is an objection."""
    if cause := Cancellable(partial(execute_on, builder, statement), interrupt).result(objection):
        raise IndexUnavailable(cause)


def execute_on(connection: Any, statement: str, params: Sequence[Any] | None = None) -> None:
    """From a thread other than the connection's own."""
    with shared_between_threads(connection), connection.cursor() as cursor:
        cursor.execute(statement, params)
