"""A runner's statements to the history give way, as its batches do."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from django.db import DatabaseError, transaction

from django_retention.backends import backend_for
from django_retention.backends.lock_waits import short_lock_waits
from django_retention.backends.pinning import on_target
from django_retention.backends.sql.dialect import Dialect
from django_retention.history.database import on_the_primary


@contextmanager
def attempt(alias: str) -> Iterator[None]:
    """Raises `Busy` rather than wait long, and no error in it spoils a test's transaction."""
    backend = backend_for(alias)
    connection = backend.connection
    with ExitStack() as stack:
        if isinstance(backend, Dialect):
            stack.enter_context(backend.translating_errors())
            stack.enter_context(on_target(connection))
            if connection.in_atomic_block:
                stack.enter_context(transaction.atomic(alias))
            else:
                stack.enter_context(short_lock_waits(backend))
        else:
            stack.enter_context(_translating_mongodb_errors())
            stack.enter_context(on_the_primary(alias))
        yield


@contextmanager
def _translating_mongodb_errors() -> Iterator[None]:
    from pymongo.errors import PyMongoError

    from django_retention.backends.mongodb.server import translating_errors

    try:
        with translating_errors():
            yield
    except PyMongoError as error:  # the engine lets some out unwrapped, such as BulkWriteError
        raise DatabaseError(str(error)) from error
