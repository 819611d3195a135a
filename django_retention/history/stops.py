"""Lets a task that waited in a queue find out that Stop was pressed meanwhile."""

from django_retention.engine.cancel import Cancel
from django_retention.engine.patience import patiently
from django_retention.history.attempts import attempt
from django_retention.history.clock import seconds_of
from django_retention.history.database import migrated, rows
from django_retention.models import PruneRun


def last_stop() -> float:
    """When a run was last asked to stop. Compare it only with itself: hosts' clocks differ."""
    stopped = rows(PruneRun).filter(stop_requested_at__isnull=False)
    moments = stopped.order_by("-stop_requested_at").values_list("stop_requested_at", flat=True)

    def read() -> float:
        with migrated(stopped.db, PruneRun), attempt(stopped.db):
            latest = moments.first()
        return seconds_of(latest) if latest else 0

    return patiently(read, Cancel())
