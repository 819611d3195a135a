"""django-reversion."""

from django.apps import AppConfig

from django_retention.presets import register_if_present


def declare(app: AppConfig) -> None:
    register_if_present(
        f"{app.label}.Revision", anchor="date_created", cascade=[f"{app.label}.Version"]
    )
