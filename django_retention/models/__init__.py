from django_retention.models.holds import Hold
from django_retention.models.pauses import Pause
from django_retention.models.removals import PendingRemoval
from django_retention.models.requests import Progress, RunRequest
from django_retention.models.runs import Outcome, PruneRun, Source, TableRun, TenantVisit
from django_retention.models.schedule import MonthlyTotal, RuleChange

__all__ = [
    "Hold",
    "MonthlyTotal",
    "Outcome",
    "Pause",
    "PendingRemoval",
    "Progress",
    "PruneRun",
    "RuleChange",
    "RunRequest",
    "Source",
    "TableRun",
    "TenantVisit",
]
