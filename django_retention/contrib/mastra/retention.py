"""Mastra's retention keys, in the order in which Mastra prunes them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Exists, Func, OuterRef, Q, TextField
from django.db.models.lookups import Exact
from django.utils.translation import gettext_lazy as _

from django_retention import Companion, register, reserve
from django_retention.contrib.mastra import models
from django_retention.contrib.mastra.fields import IDLE_STATUSES
from django_retention.contrib.mastra.models.base import MastraModel
from django_retention.contrib.mastra.stores import POSTGRESQL, has_table, reads_json, stored_tables

CONFIGURATION_DOMAINS = (
    "agents",
    "blobs",
    "channels",
    "datasets",
    "favorites",
    "knowledge",
    "mcpClients",
    "mcpServers",
    "promptBlocks",
    "scorerDefinitions",
    "skills",
    "toolProviderConnections",
    "workflowDefinitions",
    "workspaces",
)
# Work that was started again can still carry the time at which it last completed.
FINISHED = ~Q(status__in=["pending", "running", "suspended"])
IDLE = Q(status__in=IDLE_STATUSES)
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

    borrowers = models.WorkflowRunEntry.objects.filter(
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


def declare(
    name: str,
    model: type[MastraModel],
    anchor: str,
    check: Callable[..., bool] = has_table,
    **options: Any,
) -> None:
    domain, key = name.split(".")
    available = partial(check, table=model._meta.db_table)
    register(model, domain=domain, key=key, anchor=anchor, available=available, **options)


def declare_workflows(name: str, *, idle: bool) -> None:
    declare(
        name,
        models.WorkflowSnapshot,
        "updated_at",
        has_workflow_table,
        filter=Q(snapshot__idle=idle),
    )
    declare(
        name,
        models.WorkflowRun,
        "updated_at",
        has_workflow_table,
        filter=IDLE if idle else ~IDLE,
        protect=lends_state,
        cascade=["mastra.WorkflowRunEntry"],
    )


declare("memory.messages", models.Message, "created_at", companions=embeddings)
declare("memory.resources", models.Resource, "created_at")
declare("memory.threads", models.Thread, "created_at")
declare("memory.runFences", models.RunFence, "retired_at", epoch="ms")
declare("threadState.threadState", models.ThreadState, "updated_at")
declare("observability.spans", models.Span, "started_at")
declare("observability.spans", models.SpanEvent, "ended_at", strategy="partitions")
declare("observability.metrics", models.MetricEvent, "timestamp", strategy="partitions")
declare("observability.logs", models.LogEvent, "timestamp", strategy="partitions")
declare("observability.scores", models.ScoreEvent, "timestamp", strategy="partitions")
declare("observability.feedback", models.FeedbackEvent, "timestamp", strategy="partitions")
declare("scores.scorers", models.Score, "created_at")
declare_workflows("workflows.workflowSnapshot", idle=False)
declare_workflows("workflows.suspended", idle=True)
declare("workflows.runOwnership", models.RunOwner, "updated_at", epoch="ms")
declare("backgroundTasks.backgroundTasks", models.BackgroundTask, "completed_at", filter=FINISHED)
declare(
    "experiments.experiments",
    models.Experiment,
    "completed_at",
    filter=FINISHED,
    cascade=["mastra.ExperimentResult"],
)
declare("notifications.notifications", models.Notification, "created_at")
declare("harness.sessions", models.HarnessSession, "created_at")
declare("schedules.triggers", models.ScheduleTrigger, "actual_fire_at", epoch="ms")

for domain in CONFIGURATION_DOMAINS:
    reserve(domain, None, _("This Mastra domain holds what people authored; it does not expire."))
reserve(
    "schedules",
    "schedules",
    _("Schedule definitions are configuration. Their history is `schedules.triggers`."),
)
reserve(
    "memory",
    "observationalMemory",
    _("Observational memory is an agent's current knowledge, however long ago it was written."),
)
WITH_EXPERIMENT = _("Results go with their experiment, as one unit: use `experiments.experiments`.")
reserve("experiments", "results", WITH_EXPERIMENT)
reserve("experiments", "experimentResults", WITH_EXPERIMENT)
reserve("mastra", "ExperimentResult", WITH_EXPERIMENT)
reserve(
    "mastra",
    "WorkflowRunEntry",
    _("Entries go with their run, as one unit: use `workflows.workflowSnapshot`."),
)
