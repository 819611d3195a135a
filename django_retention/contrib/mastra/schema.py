"""Creates Mastra's growth tables in a database that Mastra has not written to."""

from collections.abc import Iterable
from typing import Any

from django.db import transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from django_retention.contrib.mastra.models.base import MastraModel, stored_fields
from django_retention.contrib.mastra.models.events import Event
from django_retention.contrib.mastra.stores import MONGODB, store_of


def create_tables(connection: BaseDatabaseWrapper, models: Iterable[type[MastraModel]]) -> None:
    if store_of(connection) == MONGODB:
        for model in models:
            _create_collection(connection, model)
        return
    with transaction.atomic(connection.alias), connection.cursor() as cursor:
        for model in models:
            for statement in _statements(connection, model):
                cursor.execute(statement)


def _statements(connection: BaseDatabaseWrapper, model: type[MastraModel]) -> Iterable[str]:
    quote, meta = connection.ops.quote_name, model._meta
    columns = ", ".join(
        f"{quote(field.column)} {field.db_type(connection)}{'' if field.null else ' NOT NULL'}"
        for field in stored_fields(meta.concrete_fields, connection)
    )
    key = [quote(str(field.column)) for field in meta.pk_fields]
    table = quote(meta.db_table)
    create = f"CREATE TABLE {table} ({columns}, PRIMARY KEY ({', '.join(key)}))"
    if issubclass(model, Event):
        # Mastra adds daily partitions as it runs. Here one partition takes rows of any day.
        yield f"{create} PARTITION BY RANGE ({key[-1]})"
        yield f"CREATE TABLE {quote(f'{meta.db_table}_default')} PARTITION OF {table} DEFAULT"
    else:
        yield create
    for field in meta.concrete_fields:
        if field.is_relation:
            index = quote(f"{meta.db_table}_{field.name}_idx")
            yield f"CREATE INDEX {index} ON {table} ({quote(str(field.column))})"


def _create_collection(connection: Any, model: type[MastraModel]) -> None:
    key = [(field.column, 1) for field in model._meta.pk_fields]
    connection.get_collection(model._meta.db_table).create_index(key, unique=True)
