"""MongoDB, on pymongo, through either django-mongodb-backend or djongo."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from django.db import DatabaseError
from django.utils.translation import gettext as _
from pymongo.errors import PyMongoError

from django_retention.backends import strategy_refusal
from django_retention.backends.base import Backend, Pruner
from django_retention.backends.mongodb.pruner import MongoPruner
from django_retention.backends.mongodb.replicas import replica_lag
from django_retention.backends.mongodb.server import Server, translating_errors
from django_retention.backends.mongodb.standalone import StandalonePruner
from django_retention.backends.mongodb.store import MongoStore
from django_retention.backends.mongodb.ttl import TtlPruner
from django_retention.backends.rehearsal import Rehearsal
from django_retention.config.faults import Code, Refusal
from django_retention.plan.graph import ForeignKey, Table
from django_retention.plan.plans import Plan


class MongoDB(Backend):
    is_schemaless = True

    def check_can_commit(self) -> None:
        super().check_can_commit()
        if getattr(self.connection, "in_atomic_block_mongo", False):
            message = _("`%s` is inside a transaction, where batches cannot commit one by one.")
            hint = _("Prune outside atomic(), or from transaction.on_commit().")
            raise Refusal(Code.TRANSACTION, message % self.connection.alias, hint)

    def recover(self) -> None:
        """pymongo replaces broken connections by itself."""

    @contextmanager
    def on_the_primary(self) -> Iterator[None]:
        """An alias may prefer secondaries, and Django's queries cannot say otherwise."""
        server = Server(self.connection)
        name = "connection" if server.is_djongo else "database"
        primary = server.database
        theirs = getattr(self.connection, name)
        setattr(self.connection, name, primary)
        try:
            yield
        finally:
            setattr(self.connection, name, theirs)

    @contextmanager
    def giving_way(self) -> Iterator[None]:
        try:
            with translating_errors(), self.on_the_primary():
                yield
        except PyMongoError as error:  # the engine lets some out unwrapped, such as BulkWriteError
            raise DatabaseError(str(error)) from error

    def now(self) -> datetime:
        moment: datetime = Server(self.connection).hello["localTime"]
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    def replica_lag(self) -> timedelta:
        return replica_lag(Server(self.connection))

    def foreign_keys(self, table: Table) -> Sequence[ForeignKey]:
        return ()

    def is_view(self, table: Table) -> bool:
        return any(
            each["type"] == "view" for each in Server(self.connection).collections(table.name)
        )

    def pruner(self, plan: Plan, rehearsal: Rehearsal | None) -> Pruner:
        if plan.policy.strategy not in {"rows", "ttl"}:
            raise strategy_refusal(plan.policy.strategy, "MongoDB")
        store = MongoStore(Server(self.connection), plan)
        if plan.policy.strategy == "ttl" and not plan.policy.one_off:
            return TtlPruner(plan, store, rehearsal)
        kind = MongoPruner if store.server.has_transactions else StandalonePruner
        return kind(plan, store, rehearsal)
