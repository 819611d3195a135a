"""Lets runners remember holds and controls for a moment, and still miss none that matters.

A query before every batch would slow the fast path by several percent. So a runner reads the
holds at most every `HOLDS_FRESH_SECONDS`, and whoever places one waits that long instead.
"""

import time

from django.db import connections, transaction

from django_retention.history.database import rows
from django_retention.models import PruneRun

HOLDS_FRESH_SECONDS = 0.2


class Changes:
    """Tells the runners of this process at once, even inside a test's transaction."""

    def __init__(self) -> None:
        self.latest = object()

    def note(self) -> None:
        self.latest = object()


changes = Changes()


def announce_holds(alias: str) -> None:
    changes.note()
    if connections[alias].in_atomic_block or connections[alias].get_autocommit():
        transaction.on_commit(_outwait_runners, alias, robust=True)


def _outwait_runners() -> None:
    changes.note()
    # A run that is recorded later reads the holds later still.
    if rows(PruneRun).filter(finished_at=None).exists():
        time.sleep(HOLDS_FRESH_SECONDS)
