"""A policy at one moment on one database."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from django.db import connections, router
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model, Q, signals
from django.utils.translation import gettext as _

from django_retention.config.faults import Code, Refusal
from django_retention.config.filters import resolve_filter
from django_retention.config.keep_last import Ranking
from django_retention.config.policies import Policy
from django_retention.config.tables import concrete, find_labelled
from django_retention.plan.expiry import Expiry
from django_retention.plan.graph import Graph, Table
from django_retention.plan.relations import table_of
from django_retention.plan.target import Target


@dataclass(frozen=True, kw_only=True)
class Guard:
    """Rows of `table` that match stay, and so does every unit that contains one."""

    table: Table
    condition: Q
    label: str


@dataclass(frozen=True, kw_only=True)
class KeepLast(Guard):
    """Matches by rank, and not by `condition`."""

    ranking: Ranking


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    policy: Policy
    alias: str
    target: Target = None  # type: ignore[assignment]
    expiry: Expiry
    graph: Graph
    guards: tuple[Guard, ...]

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

    def may_free(self, other: "Plan") -> bool:
        """Whether deleting here can let go of rows that are protected in `other`."""
        named = {find_labelled(label) for label in other.policy.declaration.after}
        protectors = other.graph.protectors | {table_of(model) for model in named if model}
        return self.alias == other.alias and not protectors.isdisjoint(self.graph.tables)


def guards_of(policy: Policy) -> tuple[Guard, ...]:
    guards = []
    protect = policy.declaration.protect
    if protect is not None and (condition := resolve_filter(policy.model, protect)):
        table = table_of(policy.model)
        guards.append(Guard(table=table, condition=condition, label=_("still in use")))
    if ranking := policy.keep_last:
        table = table_of(ranking.model)
        guards.append(KeepLast(table=table, condition=Q(), label="keep_last", ranking=ranking))
    return tuple(guards)


def check_proxy(policy: Policy) -> None:
    """Managers are ignored, so a proxy for some of a table's rows would lose all the others."""
    model, whole = policy.model, concrete(policy.model)
    if model is whole or policy.filter or policy.declaration.filter:
        return
    shown = model._default_manager.all().query.where
    if shown and shown != whole._default_manager.all().query.where:
        message = _("%(proxy)s shows only some rows of %(whole)s, and a policy covers them all.")
        names = {"proxy": model._meta.label, "whole": whole._meta.label}
        hint = _("Repeat its manager's condition as a `filter`, or name %(whole)s.")
        raise Refusal(Code.FILTER, message % names, hint % names)


def check_one_database(graph: Graph, alias: str) -> None:
    for edge in graph.edges:
        model = edge.child.model
        if model is None or router.allow_migrate_model(alias, model):
            continue
        if (home := router.db_for_write(model)) != alias and model._meta.managed:
            message = _("%(field)s is on `%(home)s`, outside any transaction on `%(alias)s`.")
            hint = _("Route both models to one database, or make the relation DO_NOTHING.")
            names = {"field": edge.label, "home": home, "alias": alias}
            raise Refusal(Code.RELATION, message % names, hint)


def in_pruning_order(plans: Sequence[Plan]) -> list[Plan]:
    """The order of the settings, but with a referring table before the one it protects."""
    ordered: list[Plan] = []
    seen: set[Plan] = set()

    def visit(plan: Plan) -> None:
        if plan not in seen:
            seen.add(plan)
            if plan.graph.protectors or plan.policy.declaration.after:
                for other in plans:
                    if other.may_free(plan):
                        visit(other)
            ordered.append(plan)

    for plan in plans:
        visit(plan)
    return ordered
