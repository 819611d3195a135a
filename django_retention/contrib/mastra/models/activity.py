"""Background tasks, notifications, harness sessions and schedule triggers."""

# ruff: noqa: DJ001 (Mastra decides which columns are nullable)

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from django_retention.contrib.mastra.fields import JsonField
from django_retention.contrib.mastra.models.base import MastraModel
from django_retention.contrib.mastra.stores import LIBSQL
from django_retention.contrib.mastra.timestamps import (
    MirroredTextTimestamp,
    MirroredTimestamp,
    TextTimestamp,
    Timestamp,
)


class BackgroundTask(MastraModel):
    listed = ("id", "tool_name", "status", "completed_at")

    id = models.TextField(primary_key=True)
    tool_call_id = models.TextField()
    tool_name = models.TextField()
    agent_id = models.TextField()
    run_id = models.TextField()
    thread_id = models.TextField(null=True)
    resource_id = models.TextField(null=True)
    status = models.TextField()
    args = JsonField(default=dict)
    result = JsonField(null=True)
    error = JsonField(null=True)
    suspend_payload = JsonField(null=True)
    retry_count = models.IntegerField(default=0)
    max_retries = models.IntegerField(default=0)
    timeout_ms = models.IntegerField(default=0)
    created_at = MirroredTextTimestamp(db_column="createdAt", default=timezone.now)
    started_at = TextTimestamp(db_column="startedAt", null=True)
    suspended_at = TextTimestamp(db_column="suspendedAt", null=True)
    completed_at = MirroredTextTimestamp(db_column="completedAt", null=True)
    owner_id = models.TextField(db_column="ownerId", null=True)
    lease_expires_at = TextTimestamp(db_column="leaseExpiresAt", null=True)
    expires_at = TextTimestamp(db_column="expiresAt", null=True)
    metadata = JsonField(null=True)

    class Meta(MastraModel.Meta):
        db_table = "mastra_background_tasks"
        verbose_name = _("background task")
        verbose_name_plural = _("background tasks")


class Notification(MastraModel):
    listed = ("id", "thread_id", "kind", "status", "created_at")

    pk = models.CompositePrimaryKey("thread_id", "id")
    id = models.TextField()
    thread_id = models.TextField(db_column="threadId")
    source = models.TextField()
    kind = models.TextField()
    priority = models.TextField()
    status = models.TextField()
    summary = models.TextField()
    payload = JsonField(null=True)
    resource_id = models.TextField(db_column="resourceId", null=True)
    agent_id = models.TextField(db_column="agentId", null=True)
    source_id = models.TextField(db_column="sourceId", null=True)
    dedupe_key = models.TextField(db_column="dedupeKey", null=True)
    coalesce_key = models.TextField(db_column="coalesceKey", null=True)
    coalesced_count = models.IntegerField(db_column="coalescedCount", default=0)
    attributes = JsonField(null=True)
    created_at = MirroredTimestamp(db_column="createdAt", default=timezone.now)
    updated_at = MirroredTimestamp(db_column="updatedAt", default=timezone.now)
    delivered_at = Timestamp(db_column="deliveredAt", null=True)
    seen_at = Timestamp(db_column="seenAt", null=True)
    dismissed_at = Timestamp(db_column="dismissedAt", null=True)
    archived_at = Timestamp(db_column="archivedAt", null=True)
    discarded_at = Timestamp(db_column="discardedAt", null=True)
    deliver_at = Timestamp(db_column="deliverAt", null=True)
    summary_at = Timestamp(db_column="summaryAt", null=True)
    delivery_reason = models.TextField(db_column="deliveryReason", null=True)
    delivery_attempts = models.IntegerField(db_column="deliveryAttempts", default=0)
    last_delivery_attempt_at = Timestamp(db_column="lastDeliveryAttemptAt", null=True)
    last_delivery_error = models.TextField(db_column="lastDeliveryError", null=True)
    delivered_signal_id = models.TextField(db_column="deliveredSignalId", null=True)
    summary_signal_id = models.TextField(db_column="summarySignalId", null=True)
    metadata = JsonField(null=True)

    class Meta(MastraModel.Meta):
        db_table = "mastra_notifications"
        verbose_name = _("notification")
        verbose_name_plural = _("notifications")


class HarnessSession(MastraModel):
    stores = (LIBSQL,)
    listed = ("id", "title", "thread_id", "created_at")

    id = models.TextField(primary_key=True)
    owner_id = models.TextField(db_column="ownerId")
    resource_id = models.TextField(db_column="resourceId")
    thread_id = models.TextField(db_column="threadId")
    parent_session_id = models.TextField(db_column="parentSessionId", null=True)
    subagent_depth = models.BigIntegerField(db_column="subagentDepth", null=True)
    source = models.TextField(null=True)
    origin = models.TextField()
    runtime_compatibility_generation = models.TextField(
        db_column="runtimeCompatibilityGeneration", null=True
    )
    mode_id = models.TextField(db_column="modeId")
    model_id = models.TextField(db_column="modelId")
    title = models.TextField(null=True)
    metadata = JsonField(null=True)
    state = JsonField(null=True)
    pending = JsonField(null=True)
    created_at = Timestamp(db_column="createdAt", default=timezone.now)
    last_activity_at = Timestamp(db_column="lastActivityAt", default=timezone.now)
    closing_at = Timestamp(db_column="closingAt", null=True)
    close_deadline_at = Timestamp(db_column="closeDeadlineAt", null=True)
    closed_at = Timestamp(db_column="closedAt", null=True)
    deleted_at = Timestamp(db_column="deletedAt", null=True)

    class Meta(MastraModel.Meta):
        db_table = "mastra_harness_sessions"
        verbose_name = _("harness session")
        verbose_name_plural = _("harness sessions")


class ScheduleTrigger(MastraModel):
    listed = ("id", "schedule_id", "outcome", "actual_fire_at")

    id = models.TextField(primary_key=True)
    schedule_id = models.TextField()
    run_id = models.TextField(null=True)
    scheduled_fire_at = models.BigIntegerField()
    actual_fire_at = models.BigIntegerField()
    outcome = models.TextField()
    error = models.TextField(null=True)
    trigger_kind = models.TextField()
    parent_trigger_id = models.TextField(null=True)
    metadata = JsonField(null=True)

    class Meta(MastraModel.Meta):
        db_table = "mastra_schedule_triggers"
        verbose_name = _("schedule trigger")
        verbose_name_plural = _("schedule triggers")
