"""What `migrate` does to our indexes.

A backend may drop one that is in a migration's way. And `migrate` is part of a deploy, so a
TTL index that the new settings make too strict is loosened then, not only by the next call.
"""

from typing import Any

from django.apps import AppConfig
from django.db import connections

from django_retention.backends import backend_class, ttl_backends
from django_retention.compat import execute_wrappers


def before_migrations(sender: AppConfig, using: str, **_kwargs: Any) -> None:
    if sender.name == __package__:  # the signal is sent once for each app
        _loosen_ttl(using)
    wrappers = execute_wrappers(connections[using])
    if (wrapper := _wrapper_for(using)) and wrapper not in wrappers:
        wrappers.insert(0, wrapper)


def after_migrations(using: str, **_kwargs: Any) -> None:
    if (wrapper := _wrapper_for(using)) in (wrappers := execute_wrappers(connections[using])):
        wrappers.remove(wrapper)


def _loosen_ttl(using: str) -> None:
    from django.core import mail

    # While test databases are being created, another alias may still lead to real data.
    testing = hasattr(mail, "outbox")
    for backend in ttl_backends([using] if testing else None):
        backend.loosen_ttl_indexes()


def _wrapper_for(using: str) -> Any:
    backend = backend_class(connections[using].vendor)
    return backend and backend.migration_wrapper
