"""A policy at one moment on one database."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model, signals

from django_retention.config.policies import Policy
from django_retention.config.tables import find_labelled
from django_retention.plan.edges import table_of
from django_retention.plan.expiry import Expiry, current_time
from django_retention.plan.graph import Graph, Table
from django_retention.plan.guards import Guard, Inherited, KeepLast, NotDue
from django_retention.plan.ownership import Ownership
from django_retention.plan.target import Target


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    policy: Policy
    target: Target
    expiry: Expiry
    graph: Graph
    now: datetime = field(default_factory=current_time)
    guards: tuple[Guard, ...] = ()
    ownership: Ownership = field(default_factory=lambda: Ownership(()))

    @property
    def alias(self) -> str:
        return self.target.alias

    @property
    def connection(self) -> BaseDatabaseWrapper:
        return connections[self.alias]

    @cached_property
    def receivers(self) -> dict[Table, type[Model]]:
        """The tables whose rows must be loaded for delete receivers, and the sender of each."""
        return {
            table: sender
            for table, sender in self.graph.senders.items()
            if self.policy.signals
            and (
                signals.pre_delete.has_listeners(sender)
                or signals.post_delete.has_listeners(sender)
            )
        }

    @property
    def rankings(self) -> list[KeepLast]:
        sources = (each.sources if isinstance(each, Inherited) else [each] for each in self.guards)
        return [guard for each in sources for guard in each if isinstance(guard, KeepLast)]

    @property
    def changed_fields(self) -> list[Any]:
        """Those that get a new value in rows that stay."""
        edges = (edge for edge in self.graph.edges if not (edge.deletes or edge.protects))
        return [*self.policy.anonymize, *(edge.field for edge in edges if edge.field)]

    @property
    def walks_anchor(self) -> bool:
        """Whether the due rows are a range of one column, which an index can give in order."""
        return self.policy.has_own_anchor and not self.expiry.scan

    def drains(self, other: "Plan") -> bool:
        """Whether it takes children of the other's rows ahead of them, by their parents' age."""
        parents = {table_of(anchor.field.model) for anchor in self.policy.anchors if anchor.steps}
        is_child = self.graph.root != other.graph.root and self.graph.root in other.graph.tables
        return is_child and not self.policy.anonymize and not parents.isdisjoint(other.graph.tables)

    def indexes(self, ranking: KeepLast) -> bool:
        """Whether this plan builds the index for a ranking, which may be another policy's."""
        return ranking.policy is self.policy or ranking.policy.create_index

    def may_free(self, other: "Plan") -> bool:
        """Whether deleting here can let go of rows that are protected in `other`."""
        named = {find_labelled(label) for label in other.policy.declaration.after}
        protectors = other.graph.protectors | {table_of(model) for model in named if model}
        if self.drains(other):
            protectors.add(self.graph.root)
        if self.policy.one_off or self.policy.cap:  # it deletes rows that are too young to cascade
            protectors.update(each.table for each in other.guards if isinstance(each, NotDue))
        return self.target == other.target and not protectors.isdisjoint(self.graph.tables)


def in_pruning_order(plans: Sequence[Plan]) -> list[Plan]:
    """The order of the settings, but with a referring table before the one it protects."""
    ordered: list[Plan] = []
    seen: set[Plan] = set()

    def visit(plan: Plan) -> None:
        if plan not in seen:
            seen.add(plan)
            if plan.graph.protectors or plan.policy.declaration.after or plan.guards:
                for other in plans:
                    if other.may_free(plan):
                        visit(other)
            ordered.append(plan)

    for plan in plans:
        visit(plan)
    return ordered
