"""The apps whose models django-stubs loads."""

from pathlib import Path

_contrib = Path(__file__).parents[2] / "django_retention/contrib"

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django_retention",
    *(f"django_retention.contrib.{path.parent.name}" for path in _contrib.glob("*/apps.py")),
]
