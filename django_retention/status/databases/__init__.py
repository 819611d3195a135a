"""What the status needs of each database: a limit on its queries, and the sizes of its tables."""

from django.db import connections
from django.utils.module_loading import import_string

from django_retention.backends import backend_for
from django_retention.status.databases.base import Inspector

INSPECTORS = {
    "sqlite": "sqlite.SQLite",
    "postgresql": "postgresql.PostgreSQL",
    "mysql": "mysql.MySQL",
    "mongodb": "mongodb.MongoDB",
    "djongo": "mongodb.MongoDB",
}


def inspector_for(alias: str) -> Inspector:
    backend = backend_for(alias)
    path = f"{__name__}.{INSPECTORS[connections[alias].vendor]}"
    inspector: Inspector = import_string(path)(backend)
    return inspector
