"""Chooses the pruner for a policy on a SQL database."""

from abc import ABC

from django_retention.backends import strategy_refusal
from django_retention.backends.sql.dialect import Dialect
from django_retention.backends.sql.store import SqlStore
from django_retention.plan.plans import Plan
from django_retention.rows.base import Pruner, Setup
from django_retention.rows.pruner import RowPruner


class SqlBackend(Dialect, ABC):
    store_class = SqlStore

    def pruner(self, plan: Plan, setup: Setup) -> Pruner:
        if plan.policy.strategy != "rows":
            raise strategy_refusal(plan.policy.strategy, self.connection.display_name)
        return RowPruner(plan, self.store_class(self, plan, dry_run=bool(setup.dry_run)), setup)
