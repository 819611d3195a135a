"""One package for each database: it finds and deletes the next batch, and builds the index."""

from typing import TYPE_CHECKING

from django.db import connections
from django.utils.module_loading import import_string
from django.utils.translation import gettext as _

from django_retention.config.faults import Code, Refusal

if TYPE_CHECKING:
    from django_retention.backends.base import Backend

BACKENDS = {
    "sqlite": "django_retention.backends.sqlite.SQLite",
    "postgresql": "django_retention.backends.postgresql.PostgreSQL",
    "mysql": "django_retention.backends.mysql.MySQL",
    "mongodb": "django_retention.backends.mongodb.MongoDB",
    "djongo": "django_retention.backends.mongodb.MongoDB",
}


def backend_for(alias: str) -> "Backend":
    """The backend on this thread's connection. It runs no query."""
    connection = connections[alias]
    if (backend := backend_class(connection.vendor)) is None:
        raise Refusal(
            Code.DATABASE,
            _("The database `%(alias)s` is %(vendor)s, which is not supported.")
            % {"alias": alias, "vendor": connection.vendor},
            _("Keep the table on one of: %s.") % ", ".join(BACKENDS),
        )
    return backend(connection)


def backend_class(vendor: str) -> "type[Backend] | None":
    return import_string(BACKENDS[vendor]) if vendor in BACKENDS else None


def strategy_refusal(strategy: str, vendor: str) -> Refusal:
    message = _("The `%(strategy)s` strategy does not work on %(vendor)s.")
    names = {"strategy": strategy, "vendor": vendor}
    return Refusal(Code.STRATEGY, message % names, _('Use "strategy": "rows".'))


def is_mongodb(alias: str) -> bool:
    return BACKENDS.get(connections[alias].vendor) == BACKENDS["mongodb"]


def mongodb_aliases() -> list[str]:
    return [alias for alias in connections if is_mongodb(alias)]
