"""Makes the ORM's statements give way to locks, in as few round trips as each database allows."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

from django_retention.backends.pinning.pin import Execute
from django_retention.backends.pinning.postgresql import run_after
from django_retention.backends.sql.dialect import Dialect

POSTGRESQL = "SET LOCAL lock_timeout = '100ms'; "
MYSQL = "SELECT /*+ SET_VAR(lock_wait_timeout = 1) */"
MARIADB = "SET STATEMENT lock_wait_timeout = 1 FOR SELECT"


def short_lock_waits(dialect: Dialect) -> AbstractContextManager[None]:
    connection: BaseDatabaseWrapper = dialect.connection
    if connection.vendor == "postgresql":
        return connection.execute_wrapper(partial(run_after, POSTGRESQL))
    return _on_mysql(dialect) if connection.vendor == "mysql" else dialect.session()


@contextmanager
def _on_mysql(dialect: Dialect) -> Iterator[None]:
    """A read waits only for its table. The wait for a row can be limited only in the session."""
    select = MARIADB if dialect.connection.mysql_is_mariadb else MYSQL
    with ExitStack() as stack:
        open_session = cache(lambda: stack.enter_context(dialect.session()))

        def limit(execute: Execute, sql: str, *rest: Any) -> Any:
            if sql.startswith(("INSERT ", "UPDATE ", "DELETE ")):
                open_session()
            elif sql.startswith("SELECT ") and " FROM " in sql:
                sql = select + sql.removeprefix("SELECT")
            return execute(sql, *rest)

        with dialect.connection.execute_wrapper(limit):
            yield
