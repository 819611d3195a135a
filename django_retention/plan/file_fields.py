"""Which fields name files."""

from collections.abc import Iterator

from django.apps import apps
from django.db.models import FileField, Value

from django_retention.plan.edges import table_of
from django_retention.plan.graph import Graph, Table


def label_of(field: FileField) -> str:
    return f"{field.model._meta.label}.{field.name}"


def defaults_of(field: FileField) -> set[str]:
    """The names that new rows get, whether from Django or from the database."""
    stored = field.db_default.value if isinstance(field.db_default, Value) else field.db_default
    return {str(field.get_default() or ""), stored if isinstance(stored, str) else ""} - {""}


def fields_of(table: Table) -> list[FileField]:
    fields = table.model._meta.local_concrete_fields if table.model else ()
    return [field for field in fields if isinstance(field, FileField)]


def fields_in(graph: Graph) -> list[FileField]:
    """With those that the root inherits, whose tables a rule that anonymises does not list."""
    ancestors = graph.root.model._meta.get_parent_list() if graph.root.model else ()
    tables = dict.fromkeys([*reversed(graph.tables), *map(table_of, ancestors)])
    return [field for table in tables for field in fields_of(table)]


def every_field() -> Iterator[FileField]:
    for model in apps.get_models():
        if not model._meta.proxy:
            yield from fields_of(table_of(model))
