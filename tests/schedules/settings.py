"""The models that the manual's schedules name, with the admin."""

from tests.admin.site_settings import *
from tests.settings import *

INSTALLED_APPS = [
    *(f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "messages", "sessions")),
    "django_retention",
    "tests.docs.logs",
    "tests.docs.shop",
]
# Tables are made from the models, so the shop's can refer to the user's.
MIGRATION_MODULES = dict.fromkeys(["admin", "auth", "contenttypes", "sessions", "django_retention"])
ROOT_URLCONF = "tests.admin.urls"
