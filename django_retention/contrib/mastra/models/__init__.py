from django_retention.contrib.mastra.models.activity import (
    BackgroundTask,
    HarnessSession,
    Notification,
    ScheduleTrigger,
)
from django_retention.contrib.mastra.models.evaluation import Experiment, ExperimentResult, Score
from django_retention.contrib.mastra.models.events import (
    FeedbackEvent,
    LogEvent,
    MetricEvent,
    ScoreEvent,
    SpanEvent,
)
from django_retention.contrib.mastra.models.memory import (
    Message,
    Resource,
    RunFence,
    Thread,
    ThreadState,
)
from django_retention.contrib.mastra.models.spans import Span
from django_retention.contrib.mastra.models.workflows import (
    RunOwner,
    WorkflowRun,
    WorkflowRunEntry,
    WorkflowSnapshot,
)

__all__ = [
    "BackgroundTask",
    "Experiment",
    "ExperimentResult",
    "FeedbackEvent",
    "HarnessSession",
    "LogEvent",
    "Message",
    "MetricEvent",
    "Notification",
    "Resource",
    "RunFence",
    "RunOwner",
    "ScheduleTrigger",
    "Score",
    "ScoreEvent",
    "Span",
    "SpanEvent",
    "Thread",
    "ThreadState",
    "WorkflowRun",
    "WorkflowRunEntry",
    "WorkflowSnapshot",
]
