import atexit
import tempfile
from pathlib import Path

from tests.harness.aliases import database
from tests.settings import *

INSTALLED_APPS = ["django_retention", "tests.djongo.shop"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASE_ROUTERS = ["tests.djongo.routers.RetentionRouter"]

_folder = tempfile.TemporaryDirectory()
atexit.register(_folder.cleanup)
_history = str(Path(_folder.name) / "retention.sqlite3")
DATABASES = {
    alias: {
        "ENGINE": "djongo",
        "NAME": database(alias)["NAME"],
        "CLIENT": {"host": database(alias)["HOST"]},
        "TEST": database(alias)["TEST"],
    }
    for alias in ("default", "other")
} | {
    "retention": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": _history,
        "TEST": {"NAME": _history},
    }
}
