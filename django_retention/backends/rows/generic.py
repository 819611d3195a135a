"""Generic relations, which hold their parent's key in a column of another type."""

from collections.abc import Sequence
from typing import Any

from django.apps import apps
from django.core.exceptions import ObjectDoesNotExist

from django_retention.backends.rows.store import Match, Row
from django_retention.plan.graph import Edge


def generic_references(edge: Edge, values: Sequence[Row], connection: Any) -> Match:
    assert edge.content_type is not None
    assert edge.field is not None
    column, owner = edge.content_type
    content_types = apps.get_model("contenttypes", "ContentType").objects
    try:
        # Not `get_for_model`, which would write the row that is missing.
        content_type = content_types.db_manager(connection.alias).get_by_natural_key(
            owner._meta.app_label, str(owner._meta.model_name)
        )
    except ObjectDoesNotExist:
        return Match(edge.child, edge.columns, [])
    to_python, prepare = owner._meta.pk.to_python, edge.field.get_db_prep_value
    object_ids = [(prepare(to_python(value), connection),) for (value,) in values]
    return Match(edge.child, edge.columns, object_ids, (column, content_type.pk))
