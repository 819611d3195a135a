"""V-next observability: PostgreSQL tables that are partitioned by day."""

# ruff: noqa: DJ001 (Mastra decides which columns are nullable)

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from django_retention.contrib.mastra.fields import JsonField, TagsField
from django_retention.contrib.mastra.models.base import MastraModel
from django_retention.contrib.mastra.models.spans import Observation
from django_retention.contrib.mastra.stores import POSTGRESQL


class Event(Observation):
    """`cursorId` and `xactId` have no fields: PostgreSQL assigns them, for Mastra's polling."""

    stores = (POSTGRESQL,)

    execution_source = models.TextField(db_column="executionSource", null=True)
    tags = TagsField(default=list)

    class Meta(MastraModel.Meta):
        abstract = True


class Signal(Event):
    """An event at one moment."""

    timestamp = models.DateTimeField(default=timezone.now)
    trace_id = models.TextField(db_column="traceId", null=True)
    span_id = models.TextField(db_column="spanId", null=True)
    metadata = JsonField(null=True)

    class Meta(MastraModel.Meta):
        abstract = True


class SpanEvent(Event):
    """An open span has `is_pending`, and ends when it starts. Ending it adds a second row."""

    listed = ("span_id", "trace_id", "name", "ended_at")

    pk = models.CompositePrimaryKey("trace_id", "span_id", "ended_at")
    trace_id = models.TextField(db_column="traceId")
    span_id = models.TextField(db_column="spanId")
    parent_span_id = models.TextField(db_column="parentSpanId", null=True)
    name = models.TextField()
    span_type = models.TextField(db_column="spanType")
    is_event = models.BooleanField(db_column="isEvent", default=False)
    is_pending = models.BooleanField(db_column="isPending", default=False)
    started_at = models.DateTimeField(db_column="startedAt", default=timezone.now)
    ended_at = models.DateTimeField(db_column="endedAt", default=timezone.now)
    metadata_search = JsonField(db_column="metadataSearch", default=dict)
    attributes = JsonField(null=True)
    links = JsonField(null=True)
    input = JsonField(null=True)
    output = JsonField(null=True)
    error = JsonField(null=True)
    metadata_raw = JsonField(db_column="metadataRaw", null=True)
    request_context = JsonField(db_column="requestContext", null=True)

    class Meta(MastraModel.Meta):
        db_table = "mastra_span_events"
        verbose_name = _("span event")
        verbose_name_plural = _("span events")


class MetricEvent(Signal):
    listed = ("metric_id", "name", "value", "timestamp")

    pk = models.CompositePrimaryKey("metric_id", "timestamp")
    metric_id = models.TextField(db_column="metricId")
    name = models.TextField()
    value = models.FloatField(default=0)
    provider = models.TextField(null=True)
    model = models.TextField(null=True)
    estimated_cost = models.FloatField(db_column="estimatedCost", null=True)
    cost_unit = models.TextField(db_column="costUnit", null=True)
    labels = JsonField(default=dict)
    cost_metadata = JsonField(db_column="costMetadata", null=True)

    class Meta(MastraModel.Meta):
        db_table = "mastra_metric_events"
        verbose_name = _("metric event")
        verbose_name_plural = _("metric events")


class LogEvent(Signal):
    listed = ("log_id", "level", "message", "timestamp")

    pk = models.CompositePrimaryKey("log_id", "timestamp")
    log_id = models.TextField(db_column="logId")
    level = models.TextField()
    message = models.TextField()
    data = JsonField(null=True)

    class Meta(MastraModel.Meta):
        db_table = "mastra_log_events"
        verbose_name = _("log event")
        verbose_name_plural = _("log events")


class ScoreEvent(Signal):
    listed = ("score_id", "scorer_id", "score", "timestamp")

    pk = models.CompositePrimaryKey("score_id", "timestamp")
    score_id = models.TextField(db_column="scoreId")
    scorer_id = models.TextField(db_column="scorerId")
    scorer_version = models.TextField(db_column="scorerVersion", null=True)
    score_source = models.TextField(db_column="scoreSource", null=True)
    score = models.FloatField(default=0)
    reason = models.TextField(null=True)
    score_trace_id = models.TextField(db_column="scoreTraceId", null=True)

    class Meta(MastraModel.Meta):
        db_table = "mastra_score_events"
        verbose_name = _("score event")
        verbose_name_plural = _("score events")


class FeedbackEvent(Signal):
    listed = ("feedback_id", "feedback_type", "timestamp")

    pk = models.CompositePrimaryKey("feedback_id", "timestamp")
    feedback_id = models.TextField(db_column="feedbackId")
    feedback_source = models.TextField(db_column="feedbackSource")
    feedback_type = models.TextField(db_column="feedbackType")
    value_string = models.TextField(db_column="valueString", null=True)
    value_number = models.FloatField(db_column="valueNumber", null=True)
    comment = models.TextField(null=True)
    feedback_user_id = models.TextField(db_column="feedbackUserId", null=True)
    source_id = models.TextField(db_column="sourceId", null=True)
    review_status = models.TextField(db_column="reviewStatus")

    class Meta(MastraModel.Meta):
        db_table = "mastra_feedback_events"
        verbose_name = _("feedback event")
        verbose_name_plural = _("feedback events")
