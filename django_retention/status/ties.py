"""Signs that a table's old rows are still in use, whatever its name says."""

import re
from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db.models import DO_NOTHING, SET_NULL, DateField, Model
from django.db.models.deletion import get_candidate_relations_to_delete
from django.utils.translation import gettext as _

from django_retention.config.names import fold
from django_retention.plan.graph import Graph
from django_retention.plan.relations import table_of

MONEY = re.compile(r"amount|balance|billing|invoice|ledger|payment|payout|price|refund")
# `order_id` or `order_number`, where there is a model `Order` but no foreign key.
LOOSE_KEY = re.compile(r"(.+)_(id|uuid|number|ref|reference)")


def ties(model: type[Model], unit: Graph) -> Iterator[str]:
    """What binds the rows of `model` to records that would stay when `unit` goes."""
    label = model._meta.label
    fields: Any = model._meta.get_fields()
    names = {fold(each.__name__): each for each in apps.get_models()}
    message = _("%(field)s ties its rows to %(other)s, which may still need them.")
    for field in fields:
        other = None
        if field.many_to_one and field.related_model is None:
            yield _("%s ties its rows to objects that may still need them.") % field
        elif field.concrete and (field.many_to_one or field.one_to_one):
            other = None if _only_mentions(field) else field.related_model
        elif not field.is_relation and (key := LOOSE_KEY.fullmatch(field.name)):
            other = names.get(fold(key[1]))
        if other and table_of(other) not in unit.tables:
            yield message % {"field": field, "other": other._meta.label}
    relations: Any = get_candidate_relations_to_delete(model._meta)
    for field in (each.field for each in relations if each.on_delete is DO_NOTHING):
        if not getattr(field, "db_constraint", False) and table_of(field.model) not in unit.tables:
            yield _("%s refers to rows that would go, so they may be in use.") % field
    words = [model.__name__, *(field.name for field in model._meta.concrete_fields)]
    if MONEY.search(" ".join(words).lower()):
        yield _("%s seems to record money.") % label


def _only_mentions(key: Any) -> bool:
    """Whether an optional foreign key just names an author or a kind, or outlives its target."""
    target, on_delete = key.related_model._meta, key.remote_field.on_delete
    if not key.null:
        return False
    if on_delete is SET_NULL:
        return bool(target.label_lower == settings.AUTH_USER_MODEL.lower())
    dated = any(isinstance(field, DateField) for field in target.concrete_fields)
    return on_delete is DO_NOTHING and not (key.db_constraint and dated)
