"""The history's times, by its database's clock."""

import time
from datetime import UTC, datetime

from django.conf import settings
from django.utils import timezone

from django_retention.backends import backend_for
from django_retention.plan.expiry import current_time


def server_seconds(alias: str) -> float:
    """The one clock that every host can agree on. SQLite's is its host's."""
    return (backend_for(alias).now() or current_time()).timestamp()


def moment_of(seconds: float) -> datetime:
    """As a DateTimeField takes it, with `USE_TZ` or without."""
    moment = datetime.fromtimestamp(seconds, UTC)
    zone = timezone.get_default_timezone()
    return moment if settings.USE_TZ else timezone.make_naive(moment, zone)


def seconds_of(moment: datetime) -> float:
    if timezone.is_naive(moment):
        moment = moment.replace(tzinfo=timezone.get_default_timezone())
    return moment.timestamp()


class Clock:
    """The database's clock, read now and then, and counted on from there."""

    def __init__(self, alias: str) -> None:
        self._alias = alias
        self.read()

    def read(self) -> float:
        now = server_seconds(self._alias)
        self._offset = now - time.monotonic()
        return now

    def now(self) -> float:
        return time.monotonic() + self._offset

    def moment(self) -> datetime:
        return moment_of(self.now())
