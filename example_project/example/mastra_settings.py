"""The example beside a Mastra agent, whose traces are in a store of their own."""

from django_retention.contrib.mastra.routers import MastraRouter
from example.settings import *

INSTALLED_APPS = [*INSTALLED_APPS, "django_retention.contrib.mastra"]

STORES = Path(env("EXAMPLE_STORES", default=str(BASE_DIR)))
DATABASES = DATABASES | {
    alias: {"ENGINE": "django.db.backends.sqlite3", "NAME": STORES / f"{alias}.sqlite3"}
    for alias in ("mastra", "traces")
}
DATABASE_ROUTERS = [MastraRouter("mastra", {"observability": "traces"})]

# As it would be written in Mastra's own `retention` option.
RETENTION = RETENTION | {
    "memory": {"messages": {"maxAge": "30d"}, "threads": {"maxAge": "60d"}},
    "observability": {"spans": {"maxAge": "7d", "batchSize": 2000}},
    "experiments": {"experiments": {"maxAge": "30d"}},
}
