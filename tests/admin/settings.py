from tests.admin.site_settings import *
from tests.core.settings import *

INSTALLED_APPS = [
    *INSTALLED_APPS,
    "django.contrib.admin",
    "django.contrib.messages",
    "django.contrib.staticfiles",
]
MIGRATION_MODULES = {**MIGRATION_MODULES, "admin": None}
DATABASES = {"default": {"ATOMIC_REQUESTS": True}}
ROOT_URLCONF = "tests.admin.urls"
