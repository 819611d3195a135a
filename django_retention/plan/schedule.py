"""All policies together. A plan gets its guards here, so that no policy loses what another keeps.

Policy P is bound by policy Q wherever a unit of P can contain a row of Q's model. Q then keeps
the rows that pass its filter and that are too young or among its newest. The exceptions are a
per-call policy, which replaces the standing one of its table, and a subclass or proxy, whose own
age replaces that of its parent class.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

from django.db import router
from django.db.models import Model, Q
from django.utils.translation import gettext as _

from django_retention.config.errors import Code, ConfigError
from django_retention.config.filters import resolve_filter
from django_retention.config.policies import Policy
from django_retention.config.registry import Declaration, declarations
from django_retention.config.tables import concrete
from django_retention.plan import routing
from django_retention.plan.edges import table_of
from django_retention.plan.expiry import Expiry, check_host_clock, current_time, expiry_of
from django_retention.plan.graph import Graph, Table
from django_retention.plan.guards import Guard, KeepLast, NotDue
from django_retention.plan.ownership import Catalogue, Ownership, inherited
from django_retention.plan.plans import Plan
from django_retention.plan.reads import models_of, models_read
from django_retention.plan.relations import build_graph
from django_retention.plan.target import Target

KEEPERS = ("archive", "delete_files")


class Schedule:
    """For one call, in which each filter function runs once."""

    def __init__(self, policies: Iterable[Policy]) -> None:
        self._policies = list(dict.fromkeys(policies))
        self.host_time = current_time()
        self._times: dict[Target, datetime] = {}
        self._by_table: dict[Table, list[Policy]] = defaultdict(list)
        for policy in self._policies:
            for table in dict.fromkeys(_tables_kept_by(policy)):
                self._by_table[table].append(policy)
        self._protecting: dict[Table, list[Declaration]] = defaultdict(list)
        for declaration in declarations.values():
            if declaration.protect is not None:
                self._protecting[table_of(declaration.model)].append(declaration)
        self._ownership: dict[Target, Ownership] = {}
        self._expiries: dict[tuple[Policy, str, datetime], Expiry] = {}
        self._protected: dict[tuple[int, type[Model], datetime], Q] = {}

    def check(self, policy: Policy) -> None:
        """Refuses what the models alone show to be wrong. It runs no query."""
        graph = build_graph(policy)
        routing.check_relations(graph, policy.model, policy.alias)
        for table in graph.tables:
            for other in self._others(policy, table):
                _check_keepers(policy, other, graph)

    def now(self, target: Target, catalogue: Catalogue) -> datetime:
        """The earlier of the two clocks, so that one running ahead makes no young row old."""
        if target not in self._times:
            # Users' own tests move the clock forward on purpose.
            server_time = None if catalogue.in_test_case else catalogue.now()
            self._times[target] = min(self.host_time, server_time or self.host_time)
        return self._times[target]

    def plan(
        self, policy: Policy, target: Target, catalogue: Catalogue, now: datetime | None = None
    ) -> Plan:
        """For the call's own moment, or for another. Ask `is_available` first."""
        present = self.now(target, catalogue)
        now = now or present
        _check_proxy(policy)
        expiry = self._expiry(policy, target.alias, now)
        graph = build_graph(policy, catalogue.connection, catalogue.foreign_keys)
        routing.check_relations(graph, policy.model, target.alias)
        plan = Plan(
            policy=policy,
            target=target,
            now=now,
            expiry=expiry,
            graph=graph,
            ownership=self._ownership.setdefault(target, Ownership(self._policies)),
        )
        guards = [*self._own_guards(plan), *self._guards_of_others(plan, catalogue)]
        if router.routers:
            read = [*models_read(policy.model, expiry.filter), *models_of(guards)]
            routing.check_reads(read, policy.model, target.alias)
        for each in {policy, *(guard.policy for guard in guards if guard.policy)}:
            check_host_clock(each, ahead=self.host_time - present)
        return replace(plan, guards=tuple(guards))

    def _own_guards(self, plan: Plan) -> Iterator[Guard]:
        policy = plan.policy
        if condition := self._protect(policy.declaration, plan.now):
            yield Guard(table=plan.graph.root, condition=condition, label=_("still in use"))
        if policy.keep_last:
            yield _keep_last(policy, plan.expiry, "keep_last")

    def _guards_of_others(self, plan: Plan, catalogue: Catalogue) -> Iterator[Guard]:
        alone = self._own(plan.policy).issuperset(self._policies)
        for table in plan.graph.tables:
            guards = list(self._guards_on(table, plan, catalogue))
            for twin in () if alone else plan.ownership.other_names(table, catalogue):
                path = plan.ownership.same_row(twin, table, catalogue)
                theirs = self._guards_on(twin, plan, catalogue)
                guards += filter(None, (inherited(table, [each], [path]) for each in theirs))
            if guards and plan.policy.strategy == "ttl" and not plan.policy.one_off:
                message = _("A TTL index would also delete documents that stay because of %s.")
                hint = _('Use "strategy": "rows".')
                raise ConfigError(Code.STRATEGY, message % guards[0].label, hint)
            yield from guards

    def _guards_on(self, table: Table, plan: Plan, catalogue: Catalogue) -> Iterator[Guard]:
        policy = plan.policy
        seen = [policy.declaration.protect] if table == plan.graph.root else []
        for declaration in self._protecting.get(table, ()):
            if declaration.protect not in seen and is_available(declaration, catalogue):
                seen.append(declaration.protect)
                if condition := self._protect(declaration, plan.now):
                    label = _("%s is still in use") % table.label
                    yield Guard(table=table, condition=condition, label=label)
        for other in self._others(policy, table):
            if not is_available(other.declaration, catalogue):
                continue
            expiry = self._expiry(other, plan.alias, plan.now)
            as_parents = _only_as_parents(plan.graph, table)
            if as_parents and _are_exclusive(plan.expiry.filter, expiry.filter):
                continue
            _check_keepers(policy, other, plan.graph)
            label = _("the policy %s") % other.name
            if other.keep_last and table == table_of(other.keep_last.model):
                yield _keep_last(other, expiry, label)
            if table != table_of(other.model) or (as_parents and _outlasts(policy, other)):
                continue
            narrows = _narrows(policy, other)
            if not (narrows and as_parents):
                yield NotDue(
                    table=table,
                    condition=expiry.filter,
                    label=label,
                    policy=other,
                    expiry=expiry,
                    exempt=(policy.model, plan.expiry.filter) if narrows else None,
                )

    def _others(self, policy: Policy, table: Table) -> list[Policy]:
        """A policy that names no database holds wherever another takes its model."""
        own = self._own(policy)
        return [
            other
            for other in self._by_table.get(table, ())
            if other.database in {None, policy.alias} and other not in own
        ]

    def _own(self, policy: Policy) -> set[Policy]:
        """With the standing policy that a per-call one replaces."""
        same_table = self._by_table.get(table_of(policy.model), ()) if policy.one_off else ()
        standing = [
            p for p in same_table if not p.one_off and table_of(p.model) == table_of(policy.model)
        ]
        same_key = [p for p in standing if p.declaration.address == policy.declaration.address]
        # A proxy whose policy has no filter is just another name for the table.
        other_name = [p for p in standing if _is_whole(p) and p.model is not policy.model]
        return {policy, *(same_key or other_name)}

    def _expiry(self, policy: Policy, alias: str, now: datetime) -> Expiry:
        if (key := (policy, alias, now)) not in self._expiries:
            here = policy if policy.alias == alias else replace(policy, database=alias)
            self._expiries[key] = expiry_of(here, now)
        return self._expiries[key]

    def _protect(self, declaration: Declaration, now: datetime) -> Q | None:
        if declaration.protect is None:
            return None
        if (key := (id(declaration.protect), declaration.model, now)) not in self._protected:
            self._protected[key] = resolve_filter(declaration.model, declaration.protect)
        return self._protected[key]


def _tables_kept_by(policy: Policy) -> Iterator[Table]:
    yield table_of(policy.model)
    if policy.keep_last:
        yield table_of(policy.keep_last.model)


def _keep_last(policy: Policy, expiry: Expiry, label: str) -> KeepLast:
    assert policy.keep_last is not None
    ranking = policy.keep_last
    return KeepLast(
        table=table_of(ranking.model),
        condition=expiry.filter,
        label=label,
        policy=policy,
        ranking=ranking,
        dated=expiry.dated,
    )


def is_available(declaration: Declaration, catalogue: Catalogue) -> bool:
    """False for an optional table that this database does not have."""
    return declaration.available is None or declaration.available(catalogue.connection)


def _is_whole(policy: Policy) -> bool:
    return not (policy.filter or policy.declaration.filter)


def _narrows(policy: Policy, other: Policy) -> bool:
    """Whether it is for some of the other's rows, as a subclass or as a proxy with a filter."""
    if policy.model is other.model or not issubclass(policy.model, other.model):
        return False
    return concrete(policy.model) is not concrete(other.model) or not _is_whole(policy)


def _outlasts(policy: Policy, other: Policy) -> bool:
    """Whether each row that it calls old is old to the other too."""
    same_clock = (policy.anchor, policy.epoch) == (other.anchor, other.epoch)
    return same_clock and policy.max_age >= other.max_age


def _only_as_parents(graph: Graph, table: Table) -> bool:
    """Whether the table loses only the expired rows themselves, and none through a cascade."""
    root = graph.root.model
    if root is None or table.model is None:
        return False
    if not (issubclass(root, table.model) or issubclass(table.model, root)):
        return False
    family = (root, *root._meta.get_parent_list())
    children = (edge.child.model for edge in graph.edges if edge.needs_declaring)
    return not any(child and issubclass(child, family) for child in children)


def _are_exclusive(one: Q, other: Q) -> bool:
    """True only where it is plain that no row passes both filters."""
    theirs = list(_conjuncts(other))
    for term in _conjuncts(one):
        for their in theirs:
            if isinstance(term, tuple) and isinstance(their, tuple):
                if term[0] == their[0] and _differ(term[0], term[1], their[1]):
                    return True
            elif _negates(term, their) or _negates(their, term):
                return True
    return False


def _conjuncts(condition: Q) -> Iterator[Any]:
    if condition.negated or (condition.connector != Q.AND and len(condition) > 1):
        yield condition
        return
    for child in condition.children:
        yield from _conjuncts(child) if isinstance(child, Q) else [child]


def _negates(term: Any, other: Any) -> bool:
    return isinstance(term, Q) and term.negated and term.children == [other]


def _differ(lookup: str, one: object, other: object) -> bool:
    if isinstance(one, bool) and isinstance(other, bool):
        return one != other and lookup.rpartition("__")[2] not in {"gt", "gte", "lt", "lte"}
    if "__" in lookup:
        return False
    if isinstance(one, str) and isinstance(other, str):
        # A collation may ignore case, accents and spaces, and a field may read "01" as 1.
        words = [each.replace("_", "").replace("-", "").casefold() for each in (one, other)]
        return all(each.isascii() and each.isalpha() for each in words) and words[0] != words[1]
    return isinstance(one, int) and isinstance(other, int) and one != other


def _check_keepers(policy: Policy, other: Policy, graph: Graph) -> None:
    table = table_of(other.model)
    if _only_as_parents(graph, table) and (
        _narrows(policy, other) or _are_exclusive(_static_filter(policy), _static_filter(other))
    ):
        return
    for option in KEEPERS:
        if (value := getattr(other, option)) and not getattr(policy, option):
            message = _("Rows of %(other)s would go with this table, without their `%(option)s`.")
            hint = _('Add "%(option)s": %(value)s to this policy too.')
            spelt = f'"{value}"' if isinstance(value, str) else value
            names = {"other": other.name, "option": option, "value": spelt}
            raise ConfigError(Code.KEEPING, message % names, hint % names)


def _static_filter(policy: Policy) -> Q:
    """Without the functions, which may query."""
    sources = policy.declaration.filter, policy.filter
    plain = (each for each in sources if each and not (callable(each) or isinstance(each, str)))
    return Q(*(resolve_filter(policy.model, each) for each in plain))


def _check_proxy(policy: Policy) -> None:
    """Managers are ignored, so a proxy for some of a table's rows would lose all the others."""
    model, whole = policy.model, concrete(policy.model)
    if model is whole or not _is_whole(policy):
        return
    shown = model._default_manager.all().query.where
    if shown and shown != whole._default_manager.all().query.where:
        message = _("%(proxy)s shows only some rows of %(whole)s, and a policy covers them all.")
        names = {"proxy": model._meta.label, "whole": whole._meta.label}
        hint = _("Repeat its manager's condition as a `filter`, or name %(whole)s.")
        raise ConfigError(Code.FILTER, message % names, hint % names)
