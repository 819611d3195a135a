"""Records on MongoDB: whole documents, as canonical Extended JSON."""

import json
from base64 import b64decode, b64encode
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from typing import Any

import bson
from bson import CodecOptions, json_util
from bson.binary import UuidRepresentation
from bson.raw_bson import RawBSONDocument
from django.utils.translation import gettext as _
from pymongo import errors

from django_retention.backends.base import Backend
from django_retention.backends.mongodb.server import Document, Server, translating_errors
from django_retention.backends.mongodb.values import hashable
from django_retention.backends.records import Record, Records
from django_retention.backends.rows.store import Key, Row, Store
from django_retention.config.faults import Code, Refusal
from django_retention.plan.graph import Table

# Holds the document's bytes, where its JSON could be read as something else: a key of the user's
# that is named `$date`, say.
VERBATIM = "$bson"
OPTIONS: Document = {"uuid_representation": UuidRepresentation.UNSPECIFIED}
if hasattr(bson, "DatetimeConversion"):  # djongo pins a pymongo that knows only Python's dates
    OPTIONS["datetime_conversion"] = bson.DatetimeConversion.DATETIME_AUTO
CODEC: "CodecOptions[Document]" = CodecOptions(**OPTIONS)
CANONICAL = json_util.JSONOptions(json_mode=json_util.JSONMode.CANONICAL, **OPTIONS)


class MongoRecords(Records):
    vendor = "mongodb"
    rejections = (errors.BulkWriteError,)

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._server = Server(self.connection)

    def dump(self, table: Table, store: Store, keys: Sequence[Key]) -> list[tuple[Key, str]]:
        documents: Any = store
        codec = documents.server.database.codec_options
        return [
            ((hashable(bson.decode(raw, codec)["_id"]),), _as_json(raw))
            for condition in documents.conditions(store.by_key(table, keys))
            for raw in _read(documents.server, table, condition)
        ]

    def columns(self, table: Table) -> None:
        return None

    def primary_key(self, table: Table) -> tuple[str, ...]:
        return ("_id",)

    def find(self, table: Table, columns: Sequence[str], values: Sequence[Row]) -> list[Record]:
        if not values:
            return []
        rows = _decoded(values)
        if len(columns) == 1:
            condition: Document = {columns[0]: {"$in": [value for (value,) in rows]}}
        else:
            tests = ([{"$eq": value} for value in row] for row in rows)
            condition = {"$or": [dict(zip(columns, row, strict=True)) for row in tests]}
        return [json.loads(_as_json(raw)) for raw in _read(self._server, table, condition)]

    def session(self) -> AbstractContextManager[None]:
        if not self._server.has_transactions:
            message = _("`%s` is a standalone server, which cannot keep a unit whole.")
            hint = _("Run MongoDB as a replica set. One member is enough.")
            raise Refusal(Code.DATABASE, message % self.connection.alias, hint)
        return nullcontext()

    def transaction(
        self, *, cyclic: bool, silenced: Collection[Table]
    ) -> AbstractContextManager[None]:
        return self._server.transaction()

    def insert(self, table: Table, records: Sequence[Record], extra: Mapping[str, Any]) -> None:
        documents = [
            RawBSONDocument(
                b64decode(record[VERBATIM]) if VERBATIM in record else bson.encode(_decoded(record))
            )
            for record in records
        ]
        with translating_errors():
            self._server.database[table.name].insert_many(documents, session=self._server.session)

    def plain(self, value: Any) -> datetime | float | str | None:
        value = _decoded(value)
        return value.replace(tzinfo=UTC) if isinstance(value, datetime) else super().plain(value)


def _read(server: Server, table: Table, condition: Document) -> list[bytes]:
    codec = server.database.codec_options.with_options(document_class=RawBSONDocument)
    collection = server.database.get_collection(table.name, codec_options=codec)
    with translating_errors():
        found = collection.find(condition, session=server.session, batch_size=10_000)
        return [bytes(document.raw) for document in found]


def _as_json(raw: bytes) -> str:
    text = json_util.dumps(
        bson.decode(raw, CODEC), json_options=CANONICAL, ensure_ascii=False, separators=(",", ":")
    )
    with suppress(Exception):  # each of the special keys fails in its own way
        document = json_util.loads(text, json_options=CANONICAL)
        if VERBATIM not in document and bson.encode(document) == raw:
            return text
    return f'{text[:-1]},"{VERBATIM}":"{b64encode(raw).decode()}"}}'


def _decoded(value: Any) -> Any:
    return json_util.loads(json.dumps(value), json_options=CANONICAL)
