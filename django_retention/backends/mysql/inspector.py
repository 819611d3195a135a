from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from django_retention.backends.inspector import Inspector, Size
from django_retention.backends.sql.dialect import Sql

TIMEOUTS = (1205, 1969, 3024)  # ER_LOCK_WAIT_TIMEOUT, ER_STATEMENT_TIMEOUT, ER_QUERY_TIMEOUT
SIZES = """
SELECT table_name, table_rows, data_length + index_length FROM information_schema.tables
WHERE table_schema = DATABASE() AND table_type != 'VIEW'
"""


class MySQLInspector(Inspector):
    @contextmanager
    def time_limit(self, seconds: float) -> Iterator[None]:
        limit = (
            {"max_statement_time": seconds}
            if self.connection.mysql_is_mariadb
            else {"max_execution_time": int(seconds * 1000)}
        )
        with self.backend.session_variables(lock_wait_timeout=1, **limit):
            yield

    def is_timeout(self, error: BaseException) -> bool:
        return bool(error.args) and error.args[0] in TIMEOUTS

    def sizes(self) -> list[Size]:
        # MySQL would answer from a cache that is up to a day old.
        mariadb = self.connection.mysql_is_mariadb
        fresh = self.backend.session_variables(information_schema_stats_expiry=0)
        with nullcontext() if mariadb else fresh:
            return [
                Size(table=name, rows=int(rows or 0), bytes=int(size or 0))
                for name, rows, size in self.backend.query(Sql(SIZES))
            ]
