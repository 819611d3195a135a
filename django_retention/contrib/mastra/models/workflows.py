"""Workflow runs: as one snapshot each, or under `storageVersion: 2` as a journal."""

# ruff: noqa: DJ001 (Mastra decides which columns are nullable)

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from django_retention.contrib.mastra.fields import JsonField, SnapshotField
from django_retention.contrib.mastra.models.base import MastraModel
from django_retention.contrib.mastra.stores import LIBSQL
from django_retention.contrib.mastra.timestamps import (
    MirroredTimestamp,
    Timestamp,
)


class WorkflowSnapshot(MastraModel):
    listed = ("run_id", "workflow_name", "updated_at")

    pk = models.CompositePrimaryKey("workflow_name", "run_id")
    workflow_name = models.TextField()
    run_id = models.TextField()
    resource_id = models.TextField(db_column="resourceId", null=True)
    snapshot = SnapshotField(default=dict)
    created_at = MirroredTimestamp(db_column="createdAt", default=timezone.now)
    updated_at = MirroredTimestamp(db_column="updatedAt", default=timezone.now)

    class Meta(MastraModel.Meta):
        db_table = "mastra_workflow_snapshot"
        verbose_name = _("workflow snapshot")
        verbose_name_plural = _("workflow snapshots")


class WorkflowRun(MastraModel):
    stores = (LIBSQL,)
    listed = ("run_id", "workflow_name", "status", "updated_at")

    pk = models.CompositePrimaryKey("workflow_name", "run_id")
    workflow_name = models.TextField()
    run_id = models.TextField()
    resource_id = models.TextField(db_column="resourceId", null=True)
    thread_id = models.TextField(db_column="threadId", null=True)
    status = models.TextField()
    header = JsonField(default=dict)
    last_seq = models.BigIntegerField(db_column="lastSeq", default=0)
    start_state_seq = models.BigIntegerField(db_column="startStateSeq", default=0)
    state_shared = models.BooleanField(db_column="stateShared", default=False)
    state_seq = models.BigIntegerField(db_column="stateSeq", default=0)
    state_patch_count = models.BigIntegerField(db_column="statePatchCount", default=0)
    state_patch_bytes = models.BigIntegerField(db_column="statePatchBytes", default=0)
    state_bytes = models.BigIntegerField(db_column="stateBytes", null=True)
    run_token = models.TextField(db_column="runToken")
    created_at = Timestamp(db_column="createdAt", default=timezone.now)
    updated_at = Timestamp(db_column="updatedAt", default=timezone.now)

    class Meta(MastraModel.Meta):
        db_table = "mastra_workflow_runs"
        verbose_name = _("workflow run")
        verbose_name_plural = _("workflow runs")


class WorkflowRunEntry(MastraModel):
    stores = (LIBSQL,)
    listed = ("run_id", "workflow_name", "seq", "kind", "step_id")

    pk = models.CompositePrimaryKey("workflow_name", "run_id", "seq")
    workflow_name = models.TextField()
    run_id = models.TextField()
    seq = models.BigIntegerField()
    kind = models.TextField()
    step_id = models.TextField(null=True)
    payload = JsonField(null=True)
    run = models.ForeignObject(
        WorkflowRun,
        models.CASCADE,
        from_fields=["workflow_name", "run_id"],
        to_fields=["workflow_name", "run_id"],
        related_name="entries",
    )

    class Meta(MastraModel.Meta):
        db_table = "mastra_workflow_run_entries"
        verbose_name = _("workflow run entry")
        verbose_name_plural = _("workflow run entries")


class RunOwner(MastraModel):
    stores = (LIBSQL,)
    listed = ("run_id", "owner_id", "updated_at")

    run_id = models.TextField(db_column="runId", primary_key=True)
    generation = models.BigIntegerField(default=0)
    owner_id = models.TextField(db_column="ownerId")
    lease_expires_at = models.BigIntegerField(db_column="leaseExpiresAt", null=True)
    updated_at = models.BigIntegerField(db_column="updatedAt")

    class Meta(MastraModel.Meta):
        db_table = "mastra_workflow_run_owners"
        verbose_name = _("run owner")
        verbose_name_plural = _("run owners")
