"""Drops one partition, having counted it while nobody could add a row."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.db import DatabaseError
from django.utils.translation import gettext as _

from django_retention.backends.postgresql.partitions import partman, refusals
from django_retention.backends.postgresql.partitions.detaching import Detacher, PartitionChanged
from django_retention.backends.postgresql.partitions.survey import Survey
from django_retention.backends.postgresql.partitions.tree import Node, State
from django_retention.backends.postgresql.partitions.waiting import LockHolders
from django_retention.backends.sql.dialect import Dialect, Sql
from django_retention.config.errors import ConfigError


class Dropper:
    def __init__(self, dialect: Dialect, is_held: Callable[[], bool]) -> None:
        self._dialect = dialect
        self._is_held = is_held
        self._holders = LockHolders(dialect)
        self.detacher = Detacher(dialect, self._holders)

    def drop(self, survey: Survey, node: Node, most: int | None) -> int:
        """The rows that went. On `PartitionChanged` it is in its table again."""
        if self._dialect.in_test_case:
            self._dialect.connection.check_constraints()  # deferred checks forbid a drop
        if survey.tree.hypertable:
            return self._count_and_drop(survey, node, most, State.ATTACHED)
        # Detached first, so that the count holds up nobody.
        if node.state is State.ATTACHED:
            refusals.check_unreferenced(survey, node)
        self.detacher.detach(node)
        try:
            return self._count_and_drop(survey, node, most, State.DETACHED)
        except (PartitionChanged, DatabaseError, ConfigError):
            if self._dialect.connection.is_usable():
                self._put_back(node)
            raise

    def _count_and_drop(self, survey: Survey, node: Node, most: int | None, state: State) -> int:
        with self._locked(node, state):
            refusals.check_unreferenced(survey, node)
            rows, all_expired = survey.count_rows(node, most)
            if not (survey.is_expired(node) and all_expired) or (most is not None and rows > most):
                raise PartitionChanged
            if rows and self._is_held():  # the count may have taken minutes
                raise PartitionChanged
            if node.partitioned:
                partman.forget(self._dialect, node)
            self._dialect.execute(Sql(f"DROP TABLE {node.sql}"))
        return rows

    @contextmanager
    def _locked(self, node: Node, state: State) -> Iterator[None]:
        def check() -> None:
            if self.detacher.read_state(node)[0] is not state:
                raise PartitionChanged

        with (
            self._holders.after_they_finish([node.oid, *node.referenced]),
            self._dialect.transaction(durable=True),
        ):
            check()
            self._dialect.execute(Sql(f"LOCK TABLE {node.sql} IN SHARE MODE"))
            check()  # the name may have passed to another table
            yield

    def _put_back(self, node: Node) -> None:
        assert node.parent
        if self.detacher.read_state(node)[0] is not State.DETACHED:
            return
        try:
            self.detacher.attach(node)
        except DatabaseError as error:
            message = _(
                "%(name)s was detached from %(parent)s, must not be dropped, and cannot be "
                "attached again (%(cause)s). Move its rows back and drop it, or remove its "
                "comment to keep it as it is."
            )
            cause = str(error).partition("\n")[0]
            names = {"name": node.name, "parent": node.parent.name, "cause": cause}
            raise DatabaseError(message % names) from error
