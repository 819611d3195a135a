from tests.harness.aliases import database
from tests.settings import *

INSTALLED_APPS = ["django_retention", "django_retention.contrib.mastra"]
DATABASE_ROUTERS = ["django_retention.contrib.mastra.routers.MastraRouter"]
DATABASES = {
    "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
    "other": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
    "mastra": {
        "ENGINE": "djongo",
        "NAME": "mastra",
        "CLIENT": {"host": database("mastra")["HOST"]},
    },
}
