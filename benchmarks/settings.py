import json
import os

from benchmarks.admin_apps import ADMIN_APPS

SECRET_KEY = "only-for-benchmarks"
USE_TZ = True
TIME_ZONE = "UTC"
DATABASES = {"default": json.loads(os.environ["BENCHMARK_DATABASE"])}
INSTALLED_APPS = ["django_retention", "django_retention.contrib.mastra"]
if "mongodb" not in DATABASES["default"]["ENGINE"]:
    INSTALLED_APPS += ["benchmarks.tables", *ADMIN_APPS]
ROOT_URLCONF = "benchmarks.urls"
STATIC_URL = "static/"
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
STORAGES = {
    "archive": {
        "BACKEND": "django.core.files.storage.FileSystemStorage",
        "OPTIONS": {"location": os.environ["BENCHMARK_ARCHIVE"]},
    }
}
