"""Builds a policy's graph from its models and, at prune time, from the database's catalogue."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from django.apps import apps
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model
from django.db.models.deletion import get_candidate_relations_to_delete
from django.utils.translation import gettext as _

from django_retention.config.faults import Code, Refusal
from django_retention.config.policies import Policy
from django_retention.config.tables import concrete, find_labelled
from django_retention.plan.actions import DATABASE_RULES, action_of, is_database_level, value_of
from django_retention.plan.graph import Action, Edge, Expression, ForeignKey, Graph, Table

ForeignKeys = Callable[[Table], Iterable[ForeignKey]]


def table_of(model: type[Model]) -> Table:
    return Table(model._meta.db_table, concrete(model))


def column_of(field: Any, connection: BaseDatabaseWrapper | None) -> str:
    if connection is not None and hasattr(field, "stored_column"):
        return str(field.stored_column(connection))
    return str(field.column)


def build_graph(
    policy: Policy,
    connection: BaseDatabaseWrapper | None = None,
    foreign_keys: ForeignKeys | None = None,
) -> Graph:
    """Refuses a graph that would lose undeclared rows. Without a connection it runs no query."""
    builder = _Builder(policy, connection)
    builder.reach(policy.model, signals=True)
    if foreign_keys:
        builder.add_constraints(foreign_keys)
    graph = builder.finish()
    _check_declared(policy, graph)
    if policy.keep_last and (ranked := table_of(policy.keep_last.model)) not in graph.tables:
        message = _("`keep_last` ranks %s, which loses no rows with this table.") % ranked.label
        raise Refusal(Code.VALUE, message, _("Group by fields of the policy's own model."))
    return graph


class _Builder:
    def __init__(self, policy: Policy, connection: BaseDatabaseWrapper | None) -> None:
        self.policy = policy
        self.connection = connection
        self.edges: dict[object, Edge] = {}
        self.tables: dict[Table, None] = {}
        self.senders: dict[Table, type[Model]] = {}
        self.visited: set[tuple[type[Model], bool, bool]] = set()

    def reach(self, model: type[Model], *, signals: bool, as_ancestor: bool = False) -> None:
        if (model, signals, as_ancestor) in self.visited:
            return
        self.visited.add((model, signals, as_ancestor))
        table = table_of(model)
        self.tables[table] = None
        if signals and not model._meta.auto_created:
            self.senders.setdefault(table, model)
        for parent, link in concrete(model)._meta.parents.items():
            if link:
                down = self._edge(link, Action.ANCESTOR)
                self.edges[link, Action.ANCESTOR] = replace(
                    down,
                    parent=down.child,
                    parent_columns=down.columns,
                    child=down.parent,
                    columns=down.parent_columns,
                    field=None,
                )
                self.reach(parent, signals=signals, as_ancestor=True)
        relations: Iterable[Any] = get_candidate_relations_to_delete(concrete(model)._meta)
        for relation in relations:
            if concrete(relation.model) is concrete(model):
                self._follow(relation.field, signals=signals, from_ancestor=as_ancestor)
        if not as_ancestor:
            for field in model._meta.private_fields:
                if hasattr(field, "bulk_related_objects"):
                    self._follow_generic(field, table, signals=signals)

    def _follow(self, field: Any, *, signals: bool, from_ancestor: bool) -> None:
        action = Action.CASCADE if field in self.policy.declaration.follow else action_of(field)
        if action is None:
            return
        inherits = field.remote_field.parent_link
        if inherits and from_ancestor:
            # Another subclass's row shares this ancestor; `finish` looks at it again.
            self.edges.setdefault(field, self._edge(field, Action.RESTRICT))
            return
        self.edges[field] = replace(
            self._edge(field, action),
            value=value_of(field) if action is Action.SET else None,
            needs_declaring=action is Action.CASCADE
            and not (inherits or field.model._meta.auto_created),
        )
        if action is Action.CASCADE:
            self.reach(field.model, signals=signals and not is_database_level(field))

    def _edge(self, field: Any, action: Action) -> Edge:
        return Edge(
            parent=table_of(field.foreign_related_fields[0].model),
            parent_columns=self._columns(*field.foreign_related_fields),
            child=table_of(field.model),
            columns=self._columns(*field.local_related_fields),
            action=action,
            field=field,
        )

    def _follow_generic(self, relation: Any, table: Table, *, signals: bool) -> None:
        child = relation.related_model._meta
        object_id = child.get_field(relation.object_id_field_name)
        content_type = child.get_field(relation.content_type_field_name)
        owner = concrete(relation.model) if relation.for_concrete_model else relation.model
        if object_id.model is not concrete(relation.related_model):
            message = _("%s points at a model that inherits its generic key.") % relation
            hint = _("Point the GenericRelation at %s.") % object_id.model._meta.label
            raise Refusal(Code.RELATION, message, hint)
        self.edges[object_id, owner] = Edge(
            parent=table,
            parent_columns=self._columns(concrete(owner)._meta.pk),
            child=table_of(object_id.model),
            columns=self._columns(object_id),
            action=Action.CASCADE,
            field=object_id,
            content_type=(column_of(content_type, self.connection), owner),
            needs_declaring=True,
        )
        self.reach(relation.related_model, signals=signals)

    def add_constraints(self, foreign_keys: ForeignKeys) -> None:
        """Add what only the database knows: companions, and constraints no model describes."""
        find_companions = self.policy.declaration.companions
        if find_companions and self.connection:
            for companion in find_companions(self.connection):
                field = self.policy.model._meta.get_field(companion.field)
                self.tables[Table(companion.table)] = None
                self.edges[companion] = Edge(
                    parent=table_of(field.model),
                    parent_columns=self._columns(field),
                    child=Table(companion.table),
                    columns=(Expression(companion.expression),),
                    action=Action.CASCADE,
                )
        inspected: set[Table] = set()
        while table := next((each for each in self.tables if each not in inspected), None):
            inspected.add(table)
            for constraint in foreign_keys(table):
                if not any(_describes(edge, table, constraint) for edge in self.edges.values()):
                    self._follow_constraint(table, constraint)

    def _follow_constraint(self, table: Table, constraint: ForeignKey) -> None:
        models = [each.model for each in self.tables if each.model]
        models += apps.get_models(include_auto_created=True)
        model = next((each for each in models if constraint.is_table(each._meta.db_table)), None)
        child = table_of(model) if model else Table(constraint.table)
        action = DATABASE_RULES[constraint.rule]
        self.edges[table, constraint] = Edge(
            parent=table,
            parent_columns=constraint.parent_columns,
            child=child,
            columns=constraint.columns,
            action=action,
            needs_declaring=action is Action.CASCADE,
        )
        if action is Action.CASCADE:
            self.tables[child] = None
            if child.model:
                self.reach(child.model, signals=False)

    def finish(self) -> Graph:
        edges = [
            replace(edge, action=Action.CASCADE) if self._is_own_subclass(edge) else edge
            for edge in self.edges.values()
        ]
        return Graph(root=table_of(self.policy.model), edges=tuple(edges), senders=self.senders)

    def _is_own_subclass(self, edge: Edge) -> bool:
        link = edge.field and edge.field.remote_field
        inherits = edge.action is Action.RESTRICT and bool(link and link.parent_link)
        return inherits and edge.child in self.tables

    def _columns(self, *fields: Any) -> tuple[str, ...]:
        return tuple(column_of(field, self.connection) for field in fields)


def _describes(edge: Edge, table: Table, constraint: ForeignKey) -> bool:
    # If the model leaves the action to the database, the database's rule must be the same.
    agrees = edge.action is not Action.DATABASE_SET or constraint.rule.startswith("SET")
    return (
        agrees
        and edge.parent == table
        and constraint.is_table(edge.child.name)
        and {*map(str.lower, edge.columns)} == {*map(str.lower, constraint.columns)}
    )


def _check_declared(policy: Policy, graph: Graph) -> None:
    def canonical(label: str) -> str:
        model = find_labelled(label)
        return table_of(model).label if model else label

    declared = {canonical(label) for label in policy.declaration.cascade}
    needed = {edge.child.label for edge in graph.edges if edge.needs_declaring} - declared
    if missing := needed - {canonical(label) for label in policy.cascade}:
        message = _("Deleting from %(table)s would also delete from %(missing)s.")
        names = {"table": graph.root.label, "missing": ", ".join(sorted(missing))}
        hint = _('If that is intended, add "cascade": %s to the policy.')
        raise Refusal(Code.CASCADE, message % names, hint % json.dumps(sorted(needed)))
