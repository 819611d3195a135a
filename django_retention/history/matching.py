"""What a hold's `model` and `match` mean, and whether they still fit."""

import math
from collections.abc import Iterator, Mapping
from datetime import date, time
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

from django.apps import apps
from django.core.exceptions import ValidationError
from django.db import connections, router
from django.db.models import Model, Q
from django.db.models.constants import LOOKUP_SEP
from django.db.models.sql import Query
from django.utils.translation import gettext as _

from django_retention.backends import is_mongodb
from django_retention.config.faults import Code, Faults, Refusal
from django_retention.config.filters import resolve_filter
from django_retention.config.names import suggest
from django_retention.config.settings import read_policies
from django_retention.config.tables import find_labelled
from django_retention.history.database import bare

MOST_VALUES = 1000
DEEPEST = 20


class Relation(NamedTuple):
    path: str
    field: Any
    keys: list[Any] | None  # of the rows that it points at, if the match spells them out


def validate(label: str, match: object) -> type[Model]:
    try:
        model = model_of(label)
        _check_no_ttl(model)
    except Refusal as refusal:
        raise ValidationError({"model": str(refusal)}) from refusal
    try:
        _check_database_can_apply(model, condition_of(model, match))
    except Refusal as refusal:
        raise ValidationError({"match": str(refusal)}) from refusal
    return model


def model_of(label: str) -> type[Model]:
    if model := find_labelled(str(label)):
        return model
    hint = suggest(str(label), (model._meta.label for model in apps.get_models()))
    raise Refusal(Code.UNKNOWN_TABLE, _("No installed model is labelled `%s`.") % label, hint)


def condition_of(model: type[Model], match: object) -> Q:
    # A filter may also be the path of a function, which nobody may have us call from a form.
    if not isinstance(match, Mapping):
        hint = _('For example: {"customer_id": 42}')
        raise Refusal(Code.FILTER, _("`match` must map field names to values."), hint)
    if size_of(match) > MOST_VALUES:
        message = _("A hold takes at most %d values.") % MOST_VALUES
        raise Refusal(Code.FILTER, message, _("Spread them over several holds."))
    for lookup, value in match.items():
        is_list = str(lookup).strip().endswith("__in") and isinstance(value, list)
        if is_list and (not value or None in value):
            message = _("In `%s`, an empty list or a null would hold nothing.") % lookup
            raise Refusal(Code.FILTER, message, _("List the values, or use `__isnull`."))
    return resolve_filter(model, match)


def size_of(match: Mapping[str, Any]) -> int:
    return sum(len(value) if isinstance(value, list) else 1 for value in match.values())


def relations_of(model: type[Model], match: Mapping[str, Any]) -> Iterator[Relation]:
    """Each relation that the match reads or passes through."""
    query = Query(model)
    for lookup, value in match.items():
        names = lookup.strip().split(LOOKUP_SEP)
        for length in range(1, len(names) + 1):
            _path, field, _targets, rest = query.names_to_path(names[:length], model._meta)
            if rest or not field.is_relation:
                break
            test = LOOKUP_SEP.join(names[length:]) or "exact"
            keys = {"exact": [value], "in": value, "isnull": [None] if value else None}.get(test)
            yield Relation(LOOKUP_SEP.join(names[:length]), field, keys)


def as_json(value: object, depth: int = 0) -> Any:
    """Loses nothing: Django's own encoder drops microseconds, and would then match no row."""
    if depth > DEEPEST:
        raise ValueError(_("`match` is nested too deeply."))
    if isinstance(value, Mapping):
        return {as_json(str(key)): as_json(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [as_json(each, depth + 1) for each in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID | Decimal) or type(value).__name__ == "ObjectId":
        return str(value)
    is_text = isinstance(value, str) and "\0" not in value
    is_number = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    if value is None or is_text or is_number:
        return value
    message = _("A hold cannot store this %s. Give a plain value, such as a row's key.")
    raise ValueError(message % type(value).__name__)


def ttl_refusal(model: type[Model]) -> Refusal:
    return Refusal(
        Code.STRATEGY,
        _("%s is under a TTL index, which deletes rows without asking, so it cannot be held.")
        % model._meta.label,
        _('Give its policy "strategy": "rows" and prune once, which removes the index.'),
    )


def _check_database_can_apply(model: type[Model], condition: Q) -> None:
    if is_mongodb(alias := router.db_for_write(model)):
        from django_retention.backends.mongodb.conditions import translate

        translate(connections[alias], model, condition)


def _check_no_ttl(model: type[Model]) -> None:
    tables = {bare(each._meta.db_table) for each in (model, *model._meta.get_parent_list())}
    for policy in read_policies(Faults()):
        if policy.strategy == "ttl" and bare(policy.model._meta.db_table) in tables:
            raise ttl_refusal(model)
    if is_mongodb(alias := router.db_for_write(model)):
        from django_retention.backends.mongodb.ttl_audit import our_indexes

        # An index outlives its policy until the next run.
        if any(index for table in tables for index in our_indexes(alias, table)):
            raise ttl_refusal(model)
