"""Reaches the database that keeps the history."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from typing import Any, TypeVar

from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError, connections, router, transaction
from django.db.models import Model, QuerySet
from django.utils.translation import gettext as _

from django_retention.backends import backend_for
from django_retention.backends.sql.dialect import Dialect

M = TypeVar("M", bound=Model)


def rows(model: type[M], alias: str | None = None) -> QuerySet[M]:
    """Never from a replica, whose lag would hide a hold or a pause."""
    return model._default_manager.using(alias or router.db_for_write(model)).order_by()


def table_key(alias: str, table: str) -> str:
    return sha256(f"{alias}\0{bare(table)}".encode()).hexdigest()


def bare(table: str) -> str:
    return table.replace('"', "").replace("`", "")


@contextmanager
def attempt(alias: str) -> Iterator[None]:
    """Raises `Busy` rather than wait long, and no error in it spoils a test's transaction."""
    backend = backend_for(alias)
    with ExitStack() as stack:
        if isinstance(backend, Dialect):
            stack.enter_context(backend.translating_errors())
            if backend.connection.in_atomic_block:
                stack.enter_context(transaction.atomic(alias))
            elif not backend.has_row_locks:
                stack.enter_context(backend.session())
        else:
            stack.enter_context(_on_the_primary(backend.connection))
        yield


@contextmanager
def _on_the_primary(connection: Any) -> Iterator[None]:
    """A MongoDB alias may prefer secondaries, and Django's queries cannot say otherwise."""
    from pymongo.errors import PyMongoError

    from django_retention.backends.mongodb.server import Server, translating_errors

    server = Server(connection)
    name = "connection" if server.is_djongo else "database"
    primary = server.database
    theirs = getattr(connection, name)
    setattr(connection, name, primary)
    try:
        with translating_errors():
            yield
    except PyMongoError as error:  # the engine lets some out unwrapped, such as BulkWriteError
        raise DatabaseError(str(error)) from error
    finally:
        setattr(connection, name, theirs)


@contextmanager
def migrated(alias: str, *models: type[Model]) -> Iterator[None]:
    """Turns the error of a missing table into advice."""
    try:
        yield
    except DatabaseError:
        check_migrated(alias, *models)
        raise


def check_migrated(alias: str, *models: type[Model]) -> None:
    present = connections[alias].introspection.table_names()
    if any(model._meta.db_table not in present for model in models):
        raise ImproperlyConfigured(
            _(
                "The tables for run history and legal holds are missing from `%(alias)s`, so "
                "nothing was deleted. Run: manage.py migrate django_retention --database %(alias)s"
            )
            % {"alias": alias}
        )
