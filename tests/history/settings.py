import os

if os.environ["TEST_DATABASE"].startswith("mongodb"):
    from tests.mongodb.settings import *
else:
    from tests.core.settings import *

    DATABASES = {"memory": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
    DATABASE_ROUTERS = ["tests.history.routers.OnlyHistoryInMemory"]
