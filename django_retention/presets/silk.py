"""django-silk."""

from datetime import timedelta

from django.apps import AppConfig
from django.db.models import Q
from django.utils import timezone

from django_retention.presets import register_if_present

# A request whose worker was killed never gets an end time.
LONGEST_REQUEST = timedelta(days=1)


def declare(app: AppConfig) -> None:
    register_if_present(
        f"{app.label}.Request",
        anchor="start_time",
        filter=no_longer_running,
        cascade=[f"{app.label}.{name}" for name in ("Response", "SQLQuery", "Profile")],
        # A query's delete() only lowers a count on its request.
        bypass_delete=True,
    )


def no_longer_running() -> Q:
    return Q(end_time__isnull=False) | Q(start_time__lt=timezone.now() - LONGEST_REQUEST)
