"""Times that were not written by Django, or not in its zone."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
import time_machine
from django.db import connection, connections

from tests.core.helpers import ago, left, policy, prune_root, sql
from tests.testapp import models as m

pytestmark = pytest.mark.django_db(transaction=True)

CUTOFF = datetime(2024, 5, 31, 12, tzinfo=UTC)
OLD = [
    "2024-05-31 11:59:59.999999",
    "2024-05-31 11:59:59.000000",
    "2024-05-31T11:59:59",
    "2024-05-31T11:59:59.900Z",
    "2024-05-31 11:59",
    "2024-05-31",
    "2024-05-31 19:59:59+08:00",
    "2024-05-31 19:59:59.123+08",
    "2024-05-31 19:59:59.1+0800",
    "2024-06-01T01:59:59+14:00",
    "2024-05-31 03:59:59-08:00",
]
YOUNG = [
    "2024-05-31 12:00:00",
    "2024-05-31 12:00:00.000000",
    "2024-05-31T12:00:00Z",
    "2024-05-31 04:00:00-08:00",
    "2024-05-31 04:00:00.123-08",
    "2024-05-31 04:00:00.1-0800",
    "2024-05-31 04:00-08",
    "2024-05-31 11:00:00.12345-01:30",
    "9999-12-31 00:00:00",
]
UNDATED = [
    *(17, 1.5, "", "never", "31/12/2020", "01/02/2020", "12:30", b"2020-01-01 00:00:00"),
    *("2020-13-45 00:00:00", "2020-01-01 or so", "0000-00-00 00:00:00", "0001-01-01T00:00:00Z"),
    *("1970-01-01", "1970-01-01T00:00:00.000Z", "1970-01-01 00:00:00.000000"),
    "1970-01-01 08:00:00+08:00",
]


@pytest.fixture
def stored(raw_table):
    raw_table("unmanaged", "id integer PRIMARY KEY, n integer, at datetime")

    def insert(values):
        with connection.cursor() as cursor:
            rows = list(enumerate(values))
            cursor.executemany("INSERT INTO unmanaged (n, at) VALUES (%s, %s)", rows)

    with time_machine.travel(CUTOFF.replace(month=6, day=30).timestamp(), tick=False):
        yield insert


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    "options", [{}, {"batch_size": 2}, {"create_index": False}, {"filter": {"n__gte": 0}}], ids=str
)
def test_text_is_compared_by_its_instant(stored, options):
    stored([*YOUNG, *OLD])
    for dry_run in (True, False):
        result = prune_root(policy(m.Unmanaged, **options), dry_run=dry_run)
        assert (result.deleted, result.done, result.notices) == (len(OLD), True, ())
    assert left(m.Unmanaged) == list(range(len(YOUNG)))


@pytest.mark.databases("sqlite")
def test_only_text_without_an_offset_is_in_the_databases_zone(stored, monkeypatch):
    monkeypatch.setitem(vars(connections["default"]), "timezone", ZoneInfo("Asia/Tokyo"))
    young = ["2024-05-31T21:00:00", "2024-05-31T12:00:00Z", "2024-05-31 12:00:00+00:00"]
    stored([*young, "2024-05-31T20:59:59", "2024-05-31T11:59:59Z", "2024-05-31 20:59:59"])
    prune_root(policy(m.Unmanaged))
    assert left(m.Unmanaged) == [0, 1, 2]


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("value", UNDATED)
def test_what_is_no_date_stays_and_gets_its_notice_on_the_first_call(stored, value):
    stored([value, "2019-01-01 00:00:00", "2021-01-01 00:00:00"])
    for dry_run, deleted in [(True, 2), (False, 2), (False, 0)]:
        result = prune_root(policy(m.Unmanaged), dry_run=dry_run)
        assert (result.deleted, result.done) == (deleted, True)
        assert ["not dates" in notice for notice in result.notices] == [True]
    assert left(m.Unmanaged) == [0]


@pytest.mark.databases("sqlite")
def test_young_rows_near_the_cutoff_are_not_read_under_the_write_lock(stored):
    stored(["2024-05-01 00:00:00", *["2024-05-31 13:00:00", "2024-06-02 00:00:00"] * 2000])
    sql("CREATE INDEX at ON unmanaged (at)")
    steps = []

    def count(execute, statement, *args):
        if "unmanaged" not in statement or "SELECT" in statement:
            return execute(statement, *args)
        connection.connection.set_progress_handler(lambda: steps.append(1), 100)
        try:
            return execute(statement, *args)
        finally:
            connection.connection.set_progress_handler(None, 0)

    with connection.execute_wrapper(count):
        assert prune_root(policy(m.Unmanaged)).deleted == 1
    assert len(steps) < 10


@pytest.fixture
def session_zone():
    yield lambda zone: sql(f"SET time_zone = '{zone}'")
    sql("SET time_zone = DEFAULT")


@pytest.mark.databases("mysql")
@pytest.mark.parametrize("zone", ["-08:00", "+08:00"])
@pytest.mark.parametrize("column", ["timestamp(6) NULL", "datetime DEFAULT CURRENT_TIMESTAMP"])
def test_a_new_row_stays_under_a_session_zone_whoever_wrote_it(
    raw_table, session_zone, zone, column
):
    raw_table("unmanaged", f"id integer PRIMARY KEY, n integer, at {column}")
    session_zone(zone)
    sql("INSERT INTO unmanaged VALUES (0, 0, NOW()), (2, 2, NOW() - INTERVAL 10 HOUR)")
    m.Unmanaged.objects.create(id=1, n=1, at=ago(0))
    m.Unmanaged.objects.create(id=3, n=3, at=ago(0, hours=10))
    for dry_run in (True, False):
        result = prune_root(policy(m.Unmanaged, max_age="1h", batch_size=1), dry_run=dry_run)
        assert (result.deleted, result.done, result.notices) == (2, True, ())
    assert left(m.Unmanaged) == [0, 1]
    assert sql("SELECT @@time_zone") == [(zone,)]


@pytest.mark.databases("mysql")
def test_a_column_that_only_django_fills_ignores_the_session_zone(session_zone):
    session_zone("-08:00")
    for n, minutes in enumerate([59, 61]):
        m.Event.objects.create(n=n, at=ago(0, minutes=minutes))
    prune_root(policy(m.Event, max_age="1h"))
    assert left(m.Event) == [0]
