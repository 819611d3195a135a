"""What is particular to pruning Mastra: which rows stay, and what goes with a message."""

from collections.abc import Iterator

from django.core.exceptions import ImproperlyConfigured
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Exists, Func, OuterRef, Q, TextField
from django.db.models.lookups import Exact
from django.utils.translation import gettext as _

from django_retention import Companion
from django_retention.contrib.mastra.models import WorkflowRunEntry
from django_retention.contrib.mastra.stores import POSTGRESQL, has_table, reads_json, stored_tables

VECTOR_TABLE = "memory_messages"
HAS_JSON_METADATA = """
    SELECT 1 FROM pg_attribute
    WHERE attrelid = quote_ident(%s)::regclass AND attname = 'metadata'
        AND atttypid IN ('json'::regtype, 'jsonb'::regtype)
"""


def has_workflow_table(connection: BaseDatabaseWrapper, table: str) -> bool:
    if not has_table(connection, table):
        return False
    if not reads_json(connection):
        message = _(
            "Pruning workflows on `%(alias)s` needs SQLite 3.45 or later, to tell which runs are "
            "suspended, and this Python has %(version)s. Use a Python with a newer SQLite, or "
            "remove the policy: Mastra's other keys work."
        )
        version = ".".join(map(str, connection.get_database_version()))
        raise ImproperlyConfigured(message % {"alias": connection.alias, "version": version})
    return True


def lends_state() -> Q:
    """Runs whose state another run reads through a `state-base` entry."""

    def points_at(key: str, field: str) -> "Exact[str]":
        # SQLite uses Mastra's index on these expressions only if they are spelt as Mastra spells
        # them, and only if `+` has stripped the other side of its TEXT affinity.
        stored = Func(
            "payload", template=f"%(expressions)s ->> '$.{key}'", output_field=TextField()
        )
        return Exact(stored, Func(OuterRef(field), template="+%(expressions)s"))

    borrowers = WorkflowRunEntry.objects.filter(
        points_at("workflowName", "workflow_name"), points_at("runId", "run_id"), kind="state-base"
    ).exclude(workflow_name=OuterRef("workflow_name"), run_id=OuterRef("run_id"))
    return Q(Exists(borrowers))


def embeddings(connection: BaseDatabaseWrapper) -> Iterator[Companion]:
    """The vector tables of semantic recall, which are named after their embedding model's size."""
    if connection.vendor != POSTGRESQL:
        return
    for table in sorted(stored_tables(connection)):
        if table == VECTOR_TABLE or table.startswith(f"{VECTOR_TABLE}_"):
            with connection.cursor() as cursor:
                cursor.execute(HAS_JSON_METADATA, [table])
                found = cursor.fetchone()
            if found:
                yield Companion(table=table, expression="(metadata->>'message_id')", field="id")
