import os

from tests.testapp.settings import *

INSTALLED_APPS = [*INSTALLED_APPS, "tests.archive.records", "tests.archive.shop"]

# For subprocesses. The tests themselves get theirs from fixtures.
if FOLDER := os.environ.get("TEST_STORAGE_FOLDER"):
    MEDIA_ROOT = f"{FOLDER}/media"
    LOCAL = "django.core.files.storage.FileSystemStorage"
    STORAGES = {
        "default": {"BACKEND": LOCAL},
        "cold": {"BACKEND": LOCAL, "OPTIONS": {"location": f"{FOLDER}/cold"}},
    }
