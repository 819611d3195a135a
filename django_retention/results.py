"""What a call reports."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _


class Reason(TextChoices):
    """Why a table is not done. Each compares equal to its string value."""

    MAX_ROWS = "max_rows", _("reached max_rows")
    MAX_BATCHES = "max_batches", _("reached max_batches")
    MAX_DURATION = "max_duration", _("reached max_duration")
    CANCELLED = "cancelled", _("cancelled")
    LOCKED = "locked", _("rows are locked by someone else")
    ANOTHER_RUNNER = "another_runner", _("another runner has this table")
    PAUSED = "paused", _("paused")
    WINDOW = "window", _("outside the window")
    REPLICA_LAG = "replica_lag", _("replicas are behind")
    DISABLED = "disabled", _("retention is disabled")
    NO_INDEX = "no_index", _("the index could not be built")
    ERROR = "error", _("failed")


@dataclass(frozen=True, kw_only=True)
class PruneResult:
    domain: str
    key: str
    table: str
    database: str
    cutoff: datetime
    deleted: int
    skipped: int
    done: bool
    reason: Reason | None
    error: str | None
    notices: tuple[str, ...]

    def as_json(self) -> dict[str, Any]:
        return {
            **asdict(self),
            "cutoff": self.cutoff.isoformat(),
            "reason": self.reason and self.reason.value,
            "notices": list(self.notices),
        }


class PruneError(Exception):
    """A table failed. `results` holds what the whole call did, for every table."""

    def __init__(self, message: str, results: Sequence[PruneResult] = ()) -> None:
        super().__init__(message)
        self.results = list(results)
