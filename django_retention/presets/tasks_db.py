"""django-tasks-db."""

from django.apps import AppConfig

from django_retention.presets import register_if_present


def declare(app: AppConfig) -> None:
    register_if_present(
        f"{app.label}.DBTaskResult",
        anchor="finished_at",
        # A task that was put back in the queue still has the finish time of its last run.
        filter={"status__in": ["SUCCESSFUL", "FAILED"]},
    )
