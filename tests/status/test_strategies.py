from datetime import UTC, datetime

import pytest
import time_machine
from django.db import connection

from django_retention import prune
from django_retention.history import controls
from django_retention.models import Hold, Pause
from tests.core.helpers import ago, fill, policy, sql
from tests.status.helpers import command, complaint, status
from tests.testapp.models import Event, Unmanaged

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")


def on(month, day):
    return datetime(2024, month, day, tzinfo=UTC)


@pytest.fixture
def monthly(settings, raw_table):
    settings.RETENTION = policy(Unmanaged, strategy="partitions")
    raw_table("unmanaged", "id int, n int, at timestamptz", "PARTITION BY RANGE (at)")
    for month in (4, 5, 6):
        bounds = f"FROM ('{on(month, 1)}') TO ('{on(month + 1, 1)}')"
        sql(f"CREATE TABLE unmanaged_{month} PARTITION OF unmanaged FOR VALUES {bounds}")
        Unmanaged.objects.create(id=month, n=month, at=on(month, 2))


@pytest.mark.databases("postgresql")
def test_partitions_are_overdue_only_once_they_could_be_dropped(monthly):
    with time_machine.travel(on(5, 25)):
        assert (status()["backlog"], complaint()) == (0, None)
    with time_machine.travel(on(6, 1)):  # April has been expired for a day
        assert (status()["backlog"], complaint()) == (1, None)
    with time_machine.travel(on(6, 25)):
        assert datetime.fromisoformat(status()["cutoff"]) == on(5, 1)
        assert "overdue" in complaint()
        prune()
        # May's row is 54 days old, but newer than the rounded cutoff.
        assert (status()["backlog"], status()["state"], complaint()) == (0, "up_to_date", None)


@pytest.mark.databases("postgresql")
def test_a_held_partition_is_not_overdue(monthly):
    Hold.objects.create(model="testapp.Unmanaged", match={"n": 4}, reason="Case 7")
    with time_machine.travel(on(6, 25)):
        assert (status()["backlog"], complaint()) == (1, None)


@pytest.fixture
def ttl(settings):
    settings.RETENTION = policy(Event, strategy="ttl")
    yield
    connection.database[Event._meta.db_table].drop_indexes()


@pytest.mark.databases("mongodb")
def test_a_ttl_policy_without_its_index_is_behind(ttl):
    fill(Event, old=2)
    assert (status()["ttl_deleting"], status()["backlog"], status()["state"]) == (
        False,
        2,
        "behind",
    )
    assert "not in place" in command()


@pytest.mark.databases("mongodb")
def test_a_table_is_not_paused_while_its_ttl_index_deletes(ttl, settings):
    Event.objects.create(at=ago(1))
    prune()
    assert (status()["ttl_deleting"], status()["state"]) == (True, "up_to_date")

    settings.RETENTION_OPTIONS = {"enabled": False}
    assert status()["state"] == "up_to_date"
    settings.RETENTION_OPTIONS = {}
    Pause.objects.create(pk=controls.EVERYTHING)  # as if the index could not be removed
    assert status()["state"] == "up_to_date"
    assert "TTL index is still deleting" in command()

    controls.pause()
    assert (status()["ttl_deleting"], status()["state"]) == (False, "paused")
