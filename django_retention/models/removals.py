"""Files that wait to be removed. See docs/files.md."""

import uuid

from django.db import models

from django_retention.models.targets import Targeted


class PendingRemoval(Targeted):
    """The files of one deleted batch, until they have been removed from their storage."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    database = models.CharField(max_length=255)  # of the pruned table
    model = models.CharField(max_length=255)  # the label of the policy's model
    run = models.UUIDField()  # no foreign key: it must outlive the run's record
    keeper = models.UUIDField()  # which worker wrote it
    files = models.TextField()  # JSON, as text: a name may hold what a JSON column refuses

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.model}: {self.run}"
