"""Sessions and uploads are in `public` and in each tenant. The history and visits are shared."""

import os

from tests.admin.site_settings import *
from tests.celery_task.broker_settings import *
from tests.harness.aliases import database
from tests.settings import *

TENANT_APPS = ["django.contrib.sessions"]
INSTALLED_APPS = SHARED_APPS = [
    "django_tenants",
    "django.contrib.contenttypes",
    "django.contrib.auth",
    "django.contrib.admin",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django_retention",
    "tests.tenants.site",
]
if "TEST_COVERS_TENANTS" in os.environ:  # in a worker; a test overrides the setting
    INSTALLED_APPS = [*INSTALLED_APPS, "django_retention.contrib.tenants"]
TENANT_MODEL = "site.Customer"
TENANT_DOMAIN_MODEL = "site.Domain"
DATABASES = {"default": database("default") | {"ENGINE": "django_tenants.postgresql_backend"}}
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
MIDDLEWARE = ["django_tenants.middleware.main.TenantMainMiddleware", *MIDDLEWARE]
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "tests.admin.urls"
SESSION_ENGINE = "django.contrib.sessions.backends.signed_cookies"
RETENTION = {"sessions": {"session": {"max_age": "0s", "batch_size": 2}}}
