"""Simple JWT's token blacklist."""

from django.apps import AppConfig
from django.db.models import Q

from django_retention.presets import register_if_present


def declare(app: AppConfig) -> None:
    register_if_present(
        f"{app.label}.OutstandingToken",
        anchor="expires_at",
        filter=no_longer_accepted,
        cascade=[f"{app.label}.BlacklistedToken"],
    )


def no_longer_accepted() -> Q:
    """A token can outlive `expires_at`, and losing its blacklist entry would revive it."""
    from rest_framework_simplejwt.settings import api_settings
    from rest_framework_simplejwt.state import token_backend
    from rest_framework_simplejwt.tokens import SlidingToken
    from rest_framework_simplejwt.utils import aware_utcnow

    leeway = token_backend.get_leeway()
    afterlife = leeway
    if any(issubclass(accepted, SlidingToken) for accepted in api_settings.AUTH_TOKEN_CLASSES):
        # Refreshing a sliding token extends it without touching its row.
        afterlife += api_settings.SLIDING_TOKEN_REFRESH_LIFETIME + leeway
    # Without USE_TZ the column holds UTC, while the cutoff is in local time.
    return Q(expires_at__lt=aware_utcnow() - afterlife)
