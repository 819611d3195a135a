"""django-auditlog."""

from django.apps import AppConfig
from django.conf import settings

from django_retention.presets import register_if_present


def declare(app: AppConfig) -> None:
    label = getattr(settings, "AUDITLOG_LOGENTRY_MODEL", f"{app.label}.LogEntry")
    register_if_present(label, domain=app.label, key="log_entry", anchor="timestamp")
