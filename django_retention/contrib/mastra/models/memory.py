"""Conversations, and what agents keep about them."""

# ruff: noqa: DJ001 (Mastra decides which columns are nullable)

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from django_retention.contrib.mastra.fields import JsonField
from django_retention.contrib.mastra.models.base import MastraModel
from django_retention.contrib.mastra.stores import LIBSQL, POSTGRESQL
from django_retention.contrib.mastra.timestamps import (
    MirroredTimestamp,
)


class Message(MastraModel):
    """`thread_id` is no relation: a message outlives its thread, as it does in Mastra."""

    listed = ("id", "thread_id", "role", "created_at")

    id = models.TextField(primary_key=True)
    thread_id = models.TextField()
    content = models.TextField()
    role = models.TextField()
    type = models.TextField()
    created_at = MirroredTimestamp(db_column="createdAt", default=timezone.now)
    resource_id = models.TextField(db_column="resourceId", null=True)

    class Meta(MastraModel.Meta):
        db_table = "mastra_messages"
        verbose_name = _("message")
        verbose_name_plural = _("messages")


class Resource(MastraModel):
    listed = ("id", "created_at", "updated_at")

    id = models.TextField(primary_key=True)
    working_memory = models.TextField(db_column="workingMemory", null=True)
    metadata = JsonField(null=True)
    created_at = MirroredTimestamp(db_column="createdAt", default=timezone.now)
    updated_at = MirroredTimestamp(db_column="updatedAt", default=timezone.now)

    class Meta(MastraModel.Meta):
        db_table = "mastra_resources"
        verbose_name = _("resource")
        verbose_name_plural = _("resources")


class Thread(MastraModel):
    listed = ("id", "title", "resource_id", "created_at")

    id = models.TextField(primary_key=True)
    resource_id = models.TextField(db_column="resourceId")
    title = models.TextField()
    metadata = JsonField(null=True)
    created_at = MirroredTimestamp(db_column="createdAt", default=timezone.now)
    updated_at = MirroredTimestamp(db_column="updatedAt", default=timezone.now)

    class Meta(MastraModel.Meta):
        db_table = "mastra_threads"
        verbose_name = _("thread")
        verbose_name_plural = _("threads")


class RunFence(MastraModel):
    stores = (LIBSQL,)
    listed = ("run_id", "owner_id", "retired_at")

    run_id = models.TextField(db_column="runId", primary_key=True)
    generation = models.BigIntegerField(default=0)
    owner_id = models.TextField(db_column="ownerId")
    retired_at = models.BigIntegerField(db_column="retiredAt", null=True)

    class Meta(MastraModel.Meta):
        db_table = "mastra_memory_run_fences"
        verbose_name = _("run fence")
        verbose_name_plural = _("run fences")


class ThreadState(MastraModel):
    stores = (LIBSQL, POSTGRESQL)
    listed = ("thread_id", "type", "updated_at")

    pk = models.CompositePrimaryKey("thread_id", "type")
    thread_id = models.TextField(db_column="threadId")
    type = models.TextField()
    value = JsonField(default=dict)
    created_at = MirroredTimestamp(db_column="createdAt", default=timezone.now)
    updated_at = MirroredTimestamp(db_column="updatedAt", default=timezone.now)

    class Meta(MastraModel.Meta):
        db_table = "mastra_thread_state"
        verbose_name = _("thread state")
        verbose_name_plural = _("thread states")
