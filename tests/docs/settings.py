"""A project with every app that the manual's examples name."""

from tests.settings import *

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django_celery_results",
    "oauth2_provider",
    "reversion",
    "django_retention",
    "django_retention.contrib.mastra",
    *(f"tests.docs.{app}" for app in ("logs", "metrics", "shop", "tracking", "wiki")),
]
