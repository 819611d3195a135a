import json
import os

from tests.admin.site_settings import *
from tests.testapp.settings import *

_on_mongodb = os.environ["TEST_DATABASE"].startswith("mongodb")
INSTALLED_APPS = [
    *INSTALLED_APPS,
    "tests.admin.apps.MongoAdmin" if _on_mongodb else "django.contrib.admin",
    "django.contrib.messages",
    "django.contrib.staticfiles",
]
MIGRATION_MODULES = {**MIGRATION_MODULES, "admin": None}
DATABASES = {"default": {"ATOMIC_REQUESTS": not _on_mongodb}}
ROOT_URLCONF = "tests.admin.urls"
if "TEST_RETENTION" in os.environ:  # in a worker
    RETENTION, RETENTION_OPTIONS = json.loads(os.environ["TEST_RETENTION"])
