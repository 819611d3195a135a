"""The same project with every swappable model swapped."""

from tests.presets.settings import *

INSTALLED_APPS = [*INSTALLED_APPS, "tests.presets.swapped"]

AUDITLOG_LOGENTRY_MODEL = "swapped.Trail"
OAUTH2_PROVIDER_ACCESS_TOKEN_MODEL = "swapped.Bearer"
OAUTH2_PROVIDER_REFRESH_TOKEN_MODEL = "swapped.Renewal"
OAUTH2_PROVIDER_ID_TOKEN_MODEL = "swapped.Identity"
OAUTH2_PROVIDER_GRANT_MODEL = "swapped.Code"
OAUTH2_PROVIDER_DEVICE_GRANT_MODEL = "swapped.DeviceCode"

# The replacements have no migrations, so no app that they refer to can have any.
MIGRATION_MODULES = {app.rpartition(".")[2]: None for app in INSTALLED_APPS} | {
    "django_tasks_database": None
}
