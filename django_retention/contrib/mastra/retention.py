"""Mastra's retention keys, in the order in which Mastra prunes them."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from django_retention import register, reserve
from django_retention.contrib.mastra import models
from django_retention.contrib.mastra.conditions import embeddings, has_workflow_table, lends_state
from django_retention.contrib.mastra.fields import IDLE_STATUSES
from django_retention.contrib.mastra.models.base import MastraModel
from django_retention.contrib.mastra.stores import has_table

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
