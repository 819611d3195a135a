"""A project with a SQLite database of its own, and Mastra's stores on the run's server."""

import os

from tests.admin.site_settings import *
from tests.settings import *

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django_retention",
    "django_retention.contrib.mastra",
]
ROOT_URLCONF = "tests.mastra.urls"
TIME_ZONE = "Asia/Kolkata"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ.get("PROJECT_DATABASE", ":memory:"),
    },
    "mastra": {},
}
DATABASE_ROUTERS = ["django_retention.contrib.mastra.routers.MastraRouter"]
