import math
import uuid
from datetime import date, time, timedelta
from decimal import Decimal

import pytest
from django.db import connection, models

from tests.archive.helpers import archive, lines_in, restore, stored
from tests.archive.records.models import Sample, Shifting
from tests.core.helpers import ago, left, sql

TEXTS = ["", "null", " trailing ", "a\nb\r\n\t\"'\\ %s {} \u2028 é 日本 🙂 \x01\x7f", "x" * 300_000]
VALUES = {
    "text": TEXTS,
    "big": [2**63 - 1, -(2**63), 2**53 + 1, 0],
    "ratio": [0.1 + 0.2, 5e-324, 1.7976931348623157e308, 1e15, -0.0, 1 / 3],
    "amount": [Decimal("12345678901234567890.0123456789"), Decimal("-0.0000000001")],
    "blob": [b"", bytes(range(256))],
    "data": [{"b": [1, 1.0, None, "🙂"], "a": {"hex": "00"}}, [], "text", 2**62, True],
    "token": [uuid.uuid4()],
    "flag": [True, False],
    "day": [date(1000, 1, 1), date(9999, 12, 31)],
    "time": [time(23, 59, 59, 999_999)],
    "span": [timedelta(days=-3, microseconds=1)],
}
JSON_NULL = getattr(models, "JSONNull", lambda: models.Value(None, models.JSONField()))()
BOTH_PATHS = pytest.mark.usefixtures("either_path")


def round_trip(model):
    before = stored(model)
    assert archive(model).deleted == len(*before.values()) > 0
    assert left(model) == []
    assert restore(model).err == ""
    assert stored(model) == before
    again = restore(model)
    assert (again.err, "0 restored" in again.out) == ("", True)


@BOTH_PATHS
def test_the_values_of_model_fields():
    at = ago(400).replace(microsecond=123_457)
    for name, values in VALUES.items():
        for value in values:
            Sample.objects.create(at=at, **{name: value})
    if connection.vendor != "mongodb":
        Sample.objects.create(at=at, data=JSON_NULL)
    Sample.objects.update(touched=ago(300), made=ago(200))
    round_trip(Sample)


def unmapped(raw_table, timestamp, columns):
    """A table with these further columns, and a row for each value of each."""
    declared = ", ".join(f"c{n} {kind}" for n, kind in enumerate(columns))
    raw_table("shifting", f"id integer PRIMARY KEY, n integer, at {timestamp}, {declared}")
    cells = [(n, value) for n, values in enumerate(columns.values()) for value in values]
    for key, (n, value) in enumerate(cells):
        row = f"{key}, 0, '2020-01-01 00:00:00', {value}"
        sql(f"INSERT INTO shifting (id, n, at, c{n}) VALUES ({row})")


@BOTH_PATHS
@pytest.mark.databases("postgresql")
def test_postgresql_types(raw_table, timestamp):
    columns = {
        "json": ["""'{"a": 1,\n "a" : 1.50}'""", "'null'"],
        "jsonb": ["'null'", "'1.000000000000000000000001'"],
        "numeric": ["'NaN'", "1.500", "1e-400"],
        "real": ["'Infinity'", "'-0'", "0.1", "'NaN'"],
        "timestamptz": ["'infinity'", "'0044-03-15 12:00:00.000001+00 BC'"],
        "integer[]": ["'[2:3]={1,NULL}'", "'{}'"],
        "char(5)": ["'ab'"],
        "bit(3)": ["B'101'"],
        "interval": ["'-1 month 2 days -3 seconds'"],
        "inet": ["'10.0.0.1'"],
        "tstzrange": ["'[2020-01-01,)'"],
        "bigint GENERATED ALWAYS AS IDENTITY": ["DEFAULT"],
        "integer GENERATED ALWAYS AS (id * 2) STORED": ["DEFAULT"],
    }
    unmapped(raw_table, timestamp, columns)
    round_trip(Shifting)


@BOTH_PATHS
@pytest.mark.databases("mysql")
def test_mysql_types(raw_table, timestamp):
    columns = {
        "float": ["1.2345678", "3e38"],
        "bigint unsigned": [str(2**64 - 1)],
        "bit(9)": ["b'100000001'"],
        "timestamp(6) NULL": ["'2020-10-25 01:30:00.000001'"],
        "time(6)": ["'23:59:58.000001'"],
        "year": ["1999"],
        "enum('1', 'b')": ["'b'"],
        "set('a', 'b')": ["'a,b'", "''"],
        "varbinary(4)": ["x'00ff'"],
        "varchar(9) CHARACTER SET latin1": ["'é'"],
        "varchar(9) COLLATE utf8mb4_bin": ["'é'", "CONCAT('a', CHAR(0 USING utf8mb4))"],
        "point": ["POINT(1.5, 2)"],
        "integer AS (id * 2)": ["DEFAULT"],
    }
    unmapped(raw_table, timestamp, columns)
    sql("SET time_zone = '+05:30'")
    try:
        round_trip(Shifting)
        assert sql("SELECT @@time_zone, @@foreign_key_checks") == [("+05:30", 1)]
    finally:
        connection.close()


@BOTH_PATHS
@pytest.mark.databases("sqlite")
def test_sqlite_values_of_any_type_in_any_column(raw_table, timestamp):
    anything = ["1", "1.0", "'1'", "x'31'", "9e999", "-9e999", "'a' || char(0) || 'b'", "'{}'"]
    columns = {"": anything, "integer": anything, "text": anything, "AS (json(id))": []}
    unmapped(raw_table, timestamp, columns)
    round_trip(Shifting)


@pytest.mark.databases("sqlite")
def test_sqlite_text_that_is_not_utf8(raw_table, timestamp):
    unmapped(raw_table, timestamp, {"text": ["CAST(x'61ff5cedb0' AS TEXT)", "'é'"]})
    assert archive(Shifting).deleted == 2
    assert restore(Shifting).err == ""
    found = sql("SELECT typeof(c0), hex(c0) FROM shifting ORDER BY id")
    assert found == [("text", "61FF5CEDB0"), ("text", "C3A9")]


@pytest.mark.databases("mongodb")
def test_mongodb_types_and_keys_that_look_like_them(cold):
    import bson

    values = [
        *(bson.ObjectId(), bson.Int64(1), 1, 1.0, math.nan, bson.Decimal128("1.50"), "a\0b"),
        *(bson.Binary(b"1" * 16, 4), bson.Regex("a", "i"), bson.Timestamp(1, 2), bson.MinKey()),
        *({"$date": "soon"}, {"$numberLong": "1"}, {"x": 1, "$ref": "#/a", "$id": "b"}),
    ]
    documents = [{"n": 0, "at": ago(400), "unmapped": value} for value in values]
    documents.append({"_id": {"b": 1, "a": 2}, "n": 0, "at": ago(400)})
    connection.database[Sample._meta.db_table].insert_many(documents)
    round_trip(Sample)
    assert sum("$bson" in line["row"] for line in lines_in(cold)) == 3


@pytest.fixture
def stamped(raw_table, timestamp):
    unmapped(raw_table, timestamp, {"timestamptz": ["'2020-02-02'"]})
    sql(
        "CREATE OR REPLACE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql "
        "AS $$ BEGIN NEW.c0 = now(); RETURN NEW; END $$",
        "CREATE TRIGGER stamp BEFORE INSERT ON shifting FOR EACH ROW EXECUTE FUNCTION stamp()",
    )
    before = stored(Shifting)
    archive(Shifting)
    return before


@pytest.mark.databases("postgresql")
def test_a_trigger_that_stamps_new_rows_is_switched_off_only_when_asked(stamped):
    assert "--disable-triggers" in restore(Shifting, fails=True).err
    assert left(Shifting) == []
    assert restore(Shifting, "--disable-triggers").err == ""
    assert stored(Shifting) == stamped
    assert sql("INSERT INTO shifting (id) VALUES (9) RETURNING c0 IS NOT NULL") == [(True,)]


@pytest.mark.databases("postgresql")
def test_what_a_trigger_stamps_can_be_accepted(stamped):
    assert "other values in `c0`" in restore(Shifting, "--adapt").err
    assert sql("SELECT c0 > '2021-01-01' FROM shifting") == [(True,)]


@pytest.mark.databases("mysql")
def test_a_trigger_that_cannot_be_silenced_is_reported(raw_table, timestamp):
    unmapped(raw_table, timestamp, {"integer": ["1"]})
    sql("CREATE TRIGGER stamp BEFORE INSERT ON shifting FOR EACH ROW SET NEW.c0 = 2")
    archive(Shifting)
    assert "other values in `c0` of records.Shifting" in restore(Shifting).err
