"""django-easy-audit."""

from django.apps import AppConfig

from django_retention.presets import register_if_present


def declare(app: AppConfig) -> None:
    for name in ("CRUDEvent", "LoginEvent", "RequestEvent"):
        register_if_present(f"{app.label}.{name}", anchor="datetime")
