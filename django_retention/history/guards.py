"""Turns holds into the guards of one job's tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from django.apps import apps
from django.db import router
from django.db.models import Model, Q, QuerySet
from django.utils.translation import gettext as _

from django_retention.config.faults import Code, Refusal
from django_retention.config.tables import concrete
from django_retention.engine.job import Job
from django_retention.history.database import bare
from django_retention.history.matching import condition_of, model_of, relations_of, size_of
from django_retention.plan.graph import Table
from django_retention.plan.plans import Guard

# A guard costs a query for each batch, and SQLite nests at most 1,000 terms in one.
VALUES_IN_A_GUARD = 200


class Terms(NamedTuple):
    id: UUID
    model: str
    table: str
    match: Any
    until: datetime | None


def guards_of(job: Job, holds: Sequence[Terms]) -> list[Guard]:
    """Refuses if a hold that may concern the job no longer fits its model."""
    found: dict[Table, list[tuple[Q, int]]] = defaultdict(list)
    for hold in holds:
        try:
            for table, condition in _conditions(job, hold):
                found[table].append((condition, size_of(hold.match)))
        except Refusal as refusal:
            message = _("The legal hold %(id)s on %(model)s cannot be applied: %(why)s")
            names = {"id": hold.id, "model": hold.model, "why": refusal.message}
            raise Refusal(refusal.code, message % names, _("Correct it or end it.")) from refusal
    return [
        Guard(table=table, condition=condition, label=_("a legal hold"))
        for table, conditions in found.items()
        for condition in _merged(conditions)
    ]


def _conditions(job: Job, hold: Terms) -> Iterator[tuple[Table, Q]]:
    try:
        model = model_of(hold.model)
    except Refusal:
        # With its table renamed too, the held rows could be anywhere.
        known = {bare(each._meta.db_table) for each in apps.get_models()}
        if bare(hold.table) not in known or _tables_named(job, hold.table):
            raise
        return
    tables = _tables_of(job, model)
    try:
        condition = condition_of(model, hold.match)
    except Refusal:
        if tables or any(_same_name(edge.child, model._meta.db_table) for edge in job.graph.edges):
            raise
        return
    held: QuerySet[Any] = QuerySet(model).filter(condition)
    for table in tables:
        own = table.model is concrete(model)
        yield table, condition if own else _among(table, model._meta.pk, held.values("pk"))
    # Deleting a row that the match reads or points at would let the held rows go.
    for path, field, keys in relations_of(model, hold.match):
        if not any(e.field is field and (e.deletes or e.protects) for e in job.graph.edges):
            target = field.path_infos[-1].target_fields[0]
            values = keys or held.values(f"{path}__{target.name}")
            for table in _tables_of(job, target.model):
                yield table, _among(table, target, values)


def _tables_of(job: Job, model: type[Model]) -> list[Table]:
    """The model's own table, and the same table as any other model maps it."""
    return [
        table
        for table in _tables_named(job, model._meta.db_table)
        if table.model is concrete(model)
        or router.allow_migrate_model(job.alias, model)
        or router.db_for_write(model) == job.alias
    ]


def _tables_named(job: Job, name: str) -> list[Table]:
    return [table for table in job.graph.tables if _same_name(table, name)]


def _same_name(table: Table, name: str) -> bool:
    return bare(table.name) == bare(name)


def _among(table: Table, key: Any, values: object) -> Q:
    for field in table.model._meta.local_concrete_fields if table.model else ():
        if field.column == key.column:
            return Q((f"{field.name}__in", values))
    message = _("%(table)s is also reached as %(label)s, which lacks its key.")
    raise Refusal(Code.TABLE, message % {"table": table.name, "label": table.label}, "")


def _merged(conditions: Sequence[tuple[Q, int]]) -> Iterator[Q]:
    if not all(condition for condition, _size in conditions):
        yield Q()  # every row; inside an OR, Django would drop it
        return
    group: list[Q] = []
    values = 0
    for condition, size in conditions:
        if group and values + size > VALUES_IN_A_GUARD:
            yield Q(*group, _connector=Q.OR)
            group, values = [], 0
        group.append(condition)
        values += size
    yield Q(*group, _connector=Q.OR)
