"""What was asked for with the admin's Run now. See docs/admin.md."""

import uuid

from django.db import models
from django.utils.translation import gettext_lazy as _


class RunRequest(models.Model):
    """It is queued, then taken by a runner, and then ended. A drain queues it again in between."""

    # From the confirmation form, so that a second click finds the first one's request.
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    policy = models.CharField(max_length=255, blank=True)  # blank for all
    schema = models.CharField(max_length=255, blank=True)  # of the tenant whose staff asked
    requested_by = models.CharField(max_length=255)
    requested_at = models.DateTimeField()
    taken_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    stopped = models.BooleanField(default=False)
    stopped_by = models.CharField(max_length=255, blank=True)
    tables = models.JSONField(default=dict)  # by policy: its rows so far, and how it last ended
    notices = models.JSONField(default=list)
    error = models.TextField(blank=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.policy or str(_("all tables"))


class Progress(RunRequest):
    """The admin's index lists only models, so this stands for the progress page."""

    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = verbose_name_plural = _("progress")
