"""Why a table is not done."""

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _


class Reason(TextChoices):
    """Each compares equal to its string value."""

    MAX_ROWS = "max_rows", _("stopped at its row limit")
    MAX_BATCHES = "max_batches", _("stopped at its batch limit")
    MAX_DURATION = "max_duration", _("stopped at its time limit")
    CANCELLED = "cancelled", _("cancelled")
    LOCKED = "locked", _("rows are locked by someone else")
    ANOTHER_RUNNER = "another_runner", _("another runner has this table")
    PAUSED = "paused", _("paused")
    UNCONFIRMED = "unconfirmed", _("its changed rules are not confirmed")
    WINDOW = "window", _("outside the window")
    REPLICA_LAG = "replica_lag", _("replicas are behind")
    DISABLED = "disabled", _("retention is disabled")
    NO_INDEX = "no_index", _("the index could not be built")
    ERROR = "error", _("failed")


BOUNDS = {Reason.MAX_ROWS, Reason.MAX_BATCHES, Reason.MAX_DURATION}
