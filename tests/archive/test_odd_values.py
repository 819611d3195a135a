"""Values that a server changes or refuses, unless it is asked with care."""

import pytest
from django.db import connection

from tests.archive.helpers import archive, restore
from tests.archive.records.models import Shifting
from tests.archive.test_values import round_trip, unmapped
from tests.core.helpers import sql


@pytest.mark.databases("mysql")
def test_a_date_that_no_calendar_has(raw_table, timestamp):
    sql("SET sql_mode = 'ALLOW_INVALID_DATES'")
    try:
        unmapped(raw_table, timestamp, {"date": ["'2019-02-30'"]})
    finally:
        connection.close()
    assert (archive(Shifting).deleted, restore(Shifting).err) == (1, "")
    assert sql("SELECT CAST(c0 AS CHAR) FROM shifting") == [("2019-02-30",)]


@pytest.mark.databases("postgresql")
def test_trailing_spaces_in_a_character_column(raw_table, timestamp):
    unmapped(raw_table, timestamp, {"bpchar": ["'a  '"]})
    assert (archive(Shifting).deleted, restore(Shifting).err) == (1, "")
    assert sql("SELECT c0 FROM shifting") == [("a  ",)]


@pytest.mark.databases("mariadb")
def test_a_system_versioned_table(raw_table, timestamp):
    unmapped(raw_table, timestamp, {"integer": ["5"]})
    sql("ALTER TABLE shifting ADD SYSTEM VERSIONING")
    round_trip(Shifting)
