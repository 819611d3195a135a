"""Chooses the pruner for a policy on a SQL database."""

from abc import ABC

from django_retention.backends import strategy_refusal
from django_retention.backends.base import Pruner
from django_retention.backends.rehearsal import Rehearsal
from django_retention.backends.sql.dialect import Dialect
from django_retention.backends.sql.pruner import SqlPruner
from django_retention.backends.sql.store import SqlStore
from django_retention.plan.plans import Plan


class SqlBackend(Dialect, ABC):
    store_class = SqlStore

    def pruner(self, plan: Plan, rehearsal: Rehearsal | None) -> Pruner:
        if plan.policy.strategy != "rows":
            raise strategy_refusal(plan.policy.strategy, self.connection.display_name)
        return SqlPruner(plan, self.store_class(self, plan), rehearsal)
