"""Generic relations, which hold their parent's key in a column of another type."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.core.exceptions import ObjectDoesNotExist, ValidationError

from django_retention.plan.graph import Edge
from django_retention.rows.store import Match, Row

Stored = Callable[[Any], Any]  # a value that a field has prepared, as the store reads it back


def generic_references(edge: Edge, values: Sequence[Row], connection: Any, stored: Stored) -> Match:
    assert edge.content_type is not None
    assert edge.field is not None
    column, owner = edge.content_type
    if (content_type := _content_type(edge, connection)) is None:
        return Match(edge.child, edge.columns, [])
    to_python, prepare = owner._meta.pk.to_python, edge.field.get_db_prep_value
    object_ids = [(stored(prepare(to_python(value), connection)),) for (value,) in values]
    return Match(edge.child, edge.columns, object_ids, (column, content_type))


def generic_referents(
    edge: Edge, references: Sequence[Row], connection: Any, stored: Stored
) -> dict[Row, Row]:
    """Each reference is an object id and a content type. Those of other models are left out."""
    assert edge.content_type is not None
    key, ours = edge.content_type[1]._meta.pk, stored(_content_type(edge, connection))
    referents: dict[Row, Row] = {}
    for object_id, content_type in references:
        if content_type == ours:
            with suppress(ValidationError):  # no row can have this key
                value = key.get_db_prep_value(key.to_python(object_id), connection)
                referents[object_id, content_type] = (stored(value),)
    return referents


def _content_type(edge: Edge, connection: Any) -> Any | None:
    assert edge.content_type is not None
    owner = edge.content_type[1]._meta
    content_types = apps.get_model("contenttypes", "ContentType").objects
    try:
        # Not `get_for_model`, which would write the row that is missing.
        manager = content_types.db_manager(connection.alias)
        return manager.get_by_natural_key(owner.app_label, str(owner.model_name)).pk
    except ObjectDoesNotExist:
        return None
