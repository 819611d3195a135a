"""`orphans`: a row that a unit refers to goes with it, once nothing else refers to it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from django.utils.translation import gettext as _

from django_retention.config.errors import Code, ConfigError
from django_retention.config.policies import Policy
from django_retention.plan import edges
from django_retention.plan.edges import Connection, ForeignKeys, table_of
from django_retention.plan.graph import Action, Edge, Graph, Table


def with_orphans(
    policy: Policy, graph: Graph, connection: Connection, foreign_keys: ForeignKeys | None
) -> Graph:
    added: list[Edge] = []
    senders = dict(graph.senders)
    for relation in policy.orphans:
        key = _key_to_target(relation)
        target = table_of(key.related_model)
        _check(relation, key, target, graph)
        links = _own_links(target, connection)
        referrers = tuple(_referrers(target, links, connection, foreign_keys))
        edge = edges.to_ancestor(key, connection)
        added.append(replace(edge, action=Action.ORPHAN, referrers=referrers))
        if target not in senders:
            senders[target] = key.related_model
            added += links
    return replace(graph, edges=(*graph.edges, *added), senders=senders) if added else graph


def _key_to_target(relation: Any) -> Any:
    if not relation.many_to_many:
        return relation
    return relation.remote_field.through._meta.get_field(relation.m2m_reverse_field_name())


def _check(relation: Any, key: Any, target: Table, graph: Graph) -> None:
    names = {"name": relation.name, "target": target.label}
    if target in graph.tables:
        message = _("`orphans` names `%(name)s`, and rows of %(target)s go with this table anyway.")
    elif table_of(key.model) not in graph.tables:
        message = _("The links of `%(name)s` do not go with this table, so they leave no orphans.")
    elif key.related_model._meta.concrete_model._meta.parents:
        message = _("`orphans` names `%(name)s`, but a row of %(target)s spans several tables.")
    else:
        return
    hint = _("Remove it from `orphans`, and give %(target)s a policy of its own.")
    raise ConfigError(Code.RELATION, message % names, hint % names)


def _own_links(target: Table, connection: Connection) -> list[Edge]:
    """Those of the target's own many-to-many fields, which are part of its row."""
    assert target.model is not None
    many: Any = target.model._meta.local_many_to_many
    throughs = ((each.remote_field.through._meta, each.m2m_field_name()) for each in many)
    return [
        edges.of_field(through.get_field(name), Action.CASCADE, connection)
        for through, name in throughs
        if through.auto_created
    ]


def _referrers(
    target: Table, links: list[Edge], connection: Connection, foreign_keys: ForeignKeys | None
) -> Iterator[Edge]:
    """Whatever their `on_delete`."""
    assert target.model is not None
    own = {edge.field for edge in links}
    found = [
        edges.of_field(field, Action.RESTRICT, connection)
        for field in edges.referring_fields(target.model)
        if field not in own
    ]
    for name in edges.names_of(target.model):
        found += (edges.of_generic_relation(r, connection) for r in edges.generic_relations(name))
    yield from found
    for constraint in foreign_keys(target) if foreign_keys else ():
        if not any(edges.describes(edge, target, constraint) for edge in (*found, *links)):
            yield replace(edges.of_constraint(target, constraint), action=Action.RESTRICT)
