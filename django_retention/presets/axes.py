"""django-axes."""

from datetime import timedelta
from functools import partial
from typing import cast

from django.apps import AppConfig
from django.conf import settings
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from django_retention.presets import register_if_present

EVERY_ROW = Q(pk__isnull=False)


def declare(app: AppConfig) -> None:
    for name in ("AccessLog", "AccessFailureLog"):
        register_if_present(f"{app.label}.{name}", anchor="attempt_time")
    register_if_present(
        f"{app.label}.AccessAttempt",
        anchor="attempt_time",
        protect=partial(counts_towards_a_lockout, app),
        cascade=[f"{app.label}.AccessAttemptExpiration"],
    )


def counts_towards_a_lockout(app: AppConfig) -> Q:
    """Attempts are the lockouts themselves: deleting one lets its client try again."""
    from axes.helpers import get_cool_off

    cool_off = getattr(settings, "AXES_COOLOFF_TIME", None)
    if cool_off is None:
        return EVERY_ROW
    now = timezone.now()
    if isinstance(cool_off, str) or callable(cool_off):
        # The cool-off depends on the request, so only an expiry stored with the attempt can tell.
        if not getattr(settings, "AXES_USE_ATTEMPT_EXPIRATION", False):
            return EVERY_ROW
        expirations = app.get_model("AccessAttemptExpiration")._base_manager
        return ~Q(Exists(expirations.filter(access_attempt=OuterRef("pk"), expires_at__lte=now)))
    tiers = getattr(settings, "AXES_LOCKOUT_TIERS", None) or []
    longest = max([cast(timedelta, get_cool_off()), *(tier.cooloff for tier in tiers)])
    return Q(attempt_time__gte=now - longest)
