from django_retention.models.holds import Hold
from django_retention.models.pauses import Pause
from django_retention.models.removals import PendingRemoval
from django_retention.models.runs import Outcome, PruneRun, Source, TableRun, TenantVisit

__all__ = [
    "Hold",
    "Outcome",
    "Pause",
    "PendingRemoval",
    "PruneRun",
    "Source",
    "TableRun",
    "TenantVisit",
]
