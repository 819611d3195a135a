"""Calls made from a request: handed to Celery, or else short."""

import sys
from collections.abc import Sequence
from datetime import timedelta
from threading import Event, Timer

from django_retention.api import execute
from django_retention.config.errors import ConfigErrors
from django_retention.config.settings import read_options
from django_retention.engine.run import Run
from django_retention.history import Origin

LONGEST_CALL = timedelta(seconds=5)
# An index build or a long search is not bound by max_duration. Gunicorn waits 30 seconds.
SECONDS_UNTIL_CANCEL = 20


def has_celery() -> bool:
    """Whether the project has loaded a Celery app that has a broker."""
    if "celery" not in sys.modules:
        return False
    from celery import current_app

    return bool(current_app.conf.broker_write_url) and not current_app.conf.task_always_eager


def queue(only: Sequence[str] | None, user: str) -> None:
    from django_retention.tasks import prune_retention

    arguments = {"only": only, "drain": True, "started_by": user}
    prune_retention.apply_async(kwargs=arguments, retry=False)


def call_briefly(only: Sequence[str] | None, user: str, *, dry_run: bool) -> Run:
    standing = read_options(ConfigErrors()).max_duration
    longest = LONGEST_CALL if standing is None else min(standing, LONGEST_CALL)
    cancel = Event()
    arguments = {"only": only, "dry_run": dry_run, "max_duration": longest, "cancel": cancel}
    timer = Timer(SECONDS_UNTIL_CANCEL, cancel.set)
    timer.start()
    try:
        return execute(arguments, origin=Origin(source="admin", by=user))
    finally:
        timer.cancel()
