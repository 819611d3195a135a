"""The submissions of Wagtail's form builder."""

from django.apps import AppConfig

from django_retention.presets.declaring import register_if_present


def declare(app: AppConfig) -> None:
    register_if_present(f"{app.label}.FormSubmission", anchor="submit_time")
