"""A Wagtail site with a snippet of its own."""

from tests.settings import *

INSTALLED_APPS = [
    "django_retention",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "taggit",
    "wagtail",
    *(f"wagtail.{name}" for name in ("admin", "contrib.forms", "documents", "images", "search")),
    "wagtail.users",
    "tests.presets.wagtail_site",
]
STATIC_URL = "static/"
WAGTAILADMIN_BASE_URL = "https://example.com"
