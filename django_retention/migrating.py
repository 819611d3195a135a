"""What `migrate` does to our indexes.

SQLite cannot drop an indexed column, so ours make way. And `migrate` is part of a deploy, so a TTL
index that the new settings make too strict is loosened then, and not only by the next call.
"""

import re
from collections.abc import Callable
from typing import Any

from django.apps import AppConfig
from django.db import connections

from django_retention.backends import ttl_backends

NAME = r"""("(?:[^"]|"")+"|`[^`]+`|\w+)"""
DROP_COLUMN = rf"\s*ALTER\s+TABLE\s+{NAME}\s+DROP\s+(?:COLUMN\s+)?{NAME}"
OUR_INDEXES = r"""
SELECT DISTINCT i.name FROM pragma_index_list(%s) i, pragma_index_info(i.name) c
WHERE c.name = %s COLLATE NOCASE AND i.name LIKE 'retention\_%%' ESCAPE '\'
"""


def before_migrations(sender: AppConfig, using: str, **_kwargs: Any) -> None:
    if sender.name == __package__:  # the signal is sent once for each app
        _loosen_ttl(using)
    connection = connections[using]
    if connection.vendor == "sqlite" and _make_way not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _make_way)


def after_migrations(using: str, **_kwargs: Any) -> None:
    if _make_way in connections[using].execute_wrappers:
        connections[using].execute_wrappers.remove(_make_way)


def _loosen_ttl(using: str) -> None:
    from django.core import mail

    # While test databases are being created, another alias may still lead to real data.
    testing = hasattr(mail, "outbox")
    for backend in ttl_backends([using] if testing else None):
        backend.loosen_ttl_indexes()


def _make_way(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
    if dropped := re.match(DROP_COLUMN, sql, re.IGNORECASE):
        connection = context["connection"]
        with connection.cursor() as cursor:
            cursor.execute(OUR_INDEXES, [name.strip('"`') for name in dropped.groups()])
            for (index,) in cursor.fetchall():
                cursor.execute(f"DROP INDEX {connection.ops.quote_name(index)}")
    return execute(sql, params, many, context)
