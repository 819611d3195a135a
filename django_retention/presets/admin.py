"""The admin's log of changes."""

from django.apps import AppConfig

from django_retention.presets import register_if_present


def declare(app: AppConfig) -> None:
    register_if_present(f"{app.label}.LogEntry", anchor="action_time")
