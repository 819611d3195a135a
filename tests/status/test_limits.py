"""Slow, locked and unreachable databases cost only their own facts."""

from dataclasses import replace

import pytest
from django.db import connection, transaction
from django.db.models import BooleanField, Q
from django.db.models.expressions import RawSQL

from django_retention import prune
from django_retention.backends import backend_for
from django_retention.config.settings import standing_policies
from django_retention.status import measuring
from django_retention.status.report import PAGE, build_report
from tests.core.helpers import fill, policy, sql
from tests.status.helpers import complaint, policies, statuses
from tests.testapp.models import Event, Indexed, TextKeyed, UuidKeyed

pytestmark = [
    pytest.mark.django_db(transaction=True, databases="__all__"),
    pytest.mark.databases(exclude=["mongodb"]),
]

PATIENT_PAGE = replace(PAGE, lookup=20, total=120)
SETTINGS = {
    "sqlite": "PRAGMA busy_timeout",
    "postgresql": "SELECT current_setting('statement_timeout'), current_setting('lock_timeout')",
    "mysql": "SHOW VARIABLES WHERE variable_name LIKE 'max%time' OR variable_name LIKE 'lock%'",
}


def slow_on(n):
    """A filter that takes minutes over the row numbered `n`."""
    digits = " UNION ALL ".join(f"SELECT {digit} AS d" for digit in range(100))
    product = ", ".join(f"({digits}) t{number}" for number in range(5))
    slow = f"(SELECT sum(t0.d + t1.d + t2.d + t3.d + t4.d + n) FROM {product}) > 0"
    return Q(RawSQL(f"CASE WHEN n = {n} THEN {slow} ELSE 1 = 1 END", [], BooleanField()))


class HistoryApart:
    def db_for_write(self, model, **hints):
        return "other" if model._meta.app_label == "django_retention" else None


def test_a_slow_search_is_given_up_and_the_history_vouches(settings):
    settings.RETENTION = policies(Indexed, Event)
    prune()
    fill(Event, old=1)
    fill(Indexed, young=1)
    settings.RETENTION = policies(policy(Indexed, filter=slow_on(0)), Event)
    limits = replace(PATIENT_PAGE, search=1)
    slow, quick = build_report(standing_policies(), limits).tables
    assert (slow.measured.oldest, slow.measured.error, slow.state) == (None, None, "up_to_date")
    assert quick.state == "behind"


def test_a_table_that_is_too_slow_is_never_called_up_to_date(settings):
    settings.RETENTION = policy(Indexed, filter=slow_on(0))
    fill(Indexed, old=1)
    report = build_report(standing_policies(), replace(PATIENT_PAGE, lookup=1))
    assert report.tables[0].state == "unknown"
    assert "could not be found in time" in report.problems[0]


@pytest.mark.databases("postgresql", "mysql")
def test_a_locked_table(settings, other):
    settings.RETENTION = policies(Event, Indexed)
    lock = "LOCK TABLE testapp_event" + (" WRITE" if connection.vendor == "mysql" else "")
    other.begin(lambda: sql(lock))
    locked, free = statuses()
    assert (locked["state"], locked["error"], free["state"]) == ("unknown", None, "up_to_date")


def test_the_page_does_not_sort_a_large_table_without_an_index(settings):
    settings.RETENTION = policy(Event, create_index=False)
    for name, index in connection.introspection.get_constraints(
        connection.cursor(), "testapp_event"
    ).items():
        if index["columns"][:1] == ["at"]:
            sql(f"DROP INDEX {name}" + " ON testapp_event" * (connection.vendor == "mysql"))
    fill(Event, old=15_000)
    sql("ANALYZE TABLE testapp_event" if connection.vendor == "mysql" else "ANALYZE testapp_event")
    (table,) = build_report(standing_policies(), replace(PATIENT_PAGE, search=20)).tables
    assert (table.measured.indexed, table.measured.oldest, table.state) == (False, None, "behind")
    assert statuses()[0]["oldest"]


def test_no_limit_is_left_behind(settings):
    settings.RETENTION = policy(Event)
    before = sql(SETTINGS[connection.vendor])
    with transaction.atomic():
        fill(Event, old=2)
        assert statuses()[0]["backlog"] == 2
        assert sql(SETTINGS[connection.vendor]) == before
        with backend_for("default").inspector().time_limit(0.123):
            assert sql(SETTINGS[connection.vendor]) != before
    assert Event.objects.count() == 2


def test_an_unreachable_database(settings, take_down):
    settings.RETENTION = policies(policy(Event, database="other"), Indexed)
    take_down()
    assert [each["state"] for each in statuses()] == ["failing", "up_to_date"]
    assert complaint().startswith("testapp.Event: OperationalError")


@pytest.mark.databases("postgresql", "mysql")
def test_a_database_that_never_answers(settings, take_down):
    settings.RETENTION = policies(policy(Event, database="other"), Indexed)
    take_down(silent=True)
    silent, fine = build_report(standing_policies(), replace(PAGE, total=3)).tables
    assert (silent.measured.error, fine.state) == (
        "The database `other` did not answer in time.",
        "up_to_date",
    )


def test_an_unreachable_history(settings, take_down):
    settings.RETENTION = policy(Event)
    settings.DATABASE_ROUTERS = [HistoryApart()]
    fill(Event, old=2)
    take_down()
    assert (statuses()[0]["backlog"], statuses()[0]["state"]) == (2, "unknown")
    assert complaint().startswith("Runs, pauses and holds cannot be read.")


def test_tables_shared_among_threads_are_each_measured(settings, monkeypatch):
    monkeypatch.setattr(measuring, "TABLES_FOR_MORE_THREADS", 1)
    settings.RETENTION = policies(Event, Indexed, UuidKeyed, TextKeyed)
    for old, model in enumerate([Event, Indexed, UuidKeyed, TextKeyed]):
        fill(model, old=old)
    report = build_report(standing_policies(), PATIENT_PAGE, reached=["default"])
    assert [table.measured.backlog.rows for table in report.tables] == [0, 1, 2, 3]
