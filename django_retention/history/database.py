"""Reaches the database that keeps the history."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError, Error, connections, router
from django.db.models import Model, QuerySet
from django.utils.translation import gettext as _

from django_retention.backends import is_mongodb
from django_retention.backends.pinning import on_target

M = TypeVar("M", bound=Model)


def rows(model: type[M], alias: str | None = None) -> QuerySet[M]:
    """Never from a replica, whose lag would hide a hold or a pause."""
    return model._default_manager.using(alias or router.db_for_write(model)).order_by()


def bare(table: str) -> str:
    return table.replace('"', "").replace("`", "")


@contextmanager
def on_the_primary(alias: str) -> Iterator[None]:
    """A MongoDB alias may prefer secondaries, and Django's queries cannot say otherwise."""
    if not is_mongodb(alias):
        with on_target(connections[alias]):
            yield
        return
    from django_retention.backends.mongodb.server import Server  # imports pymongo

    connection = connections[alias]
    server = Server(connection)
    name = "connection" if server.is_djongo else "database"
    primary = server.database
    theirs = getattr(connection, name)
    setattr(connection, name, primary)
    try:
        yield
    finally:
        setattr(connection, name, theirs)


@contextmanager
def migrated(alias: str, *models: type[Model]) -> Iterator[None]:
    """Turns the error of a missing table or column into advice."""
    try:
        yield
    except DatabaseError:
        with suppress(Error):  # a lost connection, which the first error says better
            check_migrated(alias, *models)
        raise


def check_migrated(alias: str, *models: type[Model]) -> None:
    present = connections[alias].introspection.table_names()
    if any(each._meta.db_table not in present or _lacks_a_column(alias, each) for each in models):
        raise ImproperlyConfigured(
            _(
                "The tables for run history and legal holds are missing from `%(alias)s`, or out "
                "of date, so nothing was deleted. "
                "Run: manage.py migrate django_retention --database %(alias)s"
            )
            % {"alias": alias}
        )


def _lacks_a_column(alias: str, model: type[Model]) -> bool:
    if is_mongodb(alias):
        return False
    connection = connections[alias]
    with connection.cursor() as cursor:
        found = connection.introspection.get_table_description(cursor, model._meta.db_table)
    return not {field.column for field in model._meta.concrete_fields} <= {c.name for c in found}
