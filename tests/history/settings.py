import os

from tests.testapp.settings import *

if not os.environ["TEST_DATABASE"].startswith("mongodb"):
    DATABASES = {"memory": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
    DATABASE_ROUTERS = ["tests.history.routers.OnlyHistoryInMemory"]
