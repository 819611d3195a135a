import json
import os

SECRET_KEY = "only-for-benchmarks"
USE_TZ = True
TIME_ZONE = "UTC"
DATABASES = {"default": json.loads(os.environ["BENCHMARK_DATABASE"])}
INSTALLED_APPS = ["django_retention", "django_retention.contrib.mastra"]
if "mongodb" not in DATABASES["default"]["ENGINE"]:
    INSTALLED_APPS.append("benchmarks.tables")
STORAGES = {
    "archive": {
        "BACKEND": "django.core.files.storage.FileSystemStorage",
        "OPTIONS": {"location": os.environ["BENCHMARK_ARCHIVE"]},
    }
}
