"""Whether a hold can be stored as it was meant, and honoured."""

import math
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db import connections, router
from django.db.models import Model, Q
from django.utils.translation import gettext as _

from django_retention.backends import is_mongodb
from django_retention.config.faults import Code, Faults, Refusal
from django_retention.config.settings import read_policies
from django_retention.history.database import bare
from django_retention.history.matching import condition_of, model_of

DEEPEST = 20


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
