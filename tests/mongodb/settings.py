from tests.core.settings import *

DEFAULT_AUTO_FIELD = "django_mongodb_backend.fields.ObjectIdAutoField"
CONFIGS = {
    "django.contrib.auth": "tests.mongodb.apps.Auth",
    "django.contrib.contenttypes": "tests.mongodb.apps.ContentTypes",
}
INSTALLED_APPS = [*(CONFIGS.get(app, app) for app in INSTALLED_APPS), "tests.mongodb.documents"]
# The test app has database-level on_delete rules, which MongoDB lacks.
SILENCED_SYSTEM_CHECKS = ["fields.E324"]
