"""A lock on the history holds a call up no longer than its bounds, and lets no row go unheld."""

import threading
import time

import pytest
from django.db import connection

from django_retention import prune
from django_retention.models import Hold, Pause, PruneRun, TableRun
from tests.core.helpers import after_each_batch, fill, left, once, policy, sql
from tests.testapp.models import Event

pytestmark = [
    pytest.mark.django_db(transaction=True, databases="__all__"),
    pytest.mark.databases(exclude=["mongodb"]),
]
LONGEST_SECONDS = 8  # under the ten for which a lock is otherwise waited out


def lock(other, model):
    table = model._meta.db_table
    statement = {
        "postgresql": f"LOCK TABLE {table}",
        "mysql": f"LOCK TABLE {table} WRITE",
        "sqlite": f"DELETE FROM {table} WHERE 0",
    }
    other.begin(lambda: sql(statement[connection.vendor]))


@pytest.mark.parametrize("model", [Hold, Pause, PruneRun, TableRun])
def test_max_duration_is_honoured(other, model):
    fill(Event, old=2)
    lock(other, model)
    began = time.monotonic()
    [result] = prune(retention=policy(Event), max_duration="200ms")
    assert time.monotonic() - began < LONGEST_SECONDS
    assert (result.reason, left(Event)) == ("max_duration", [0, 1])


def test_a_cancel_is_honoured_in_mid_call(other):
    fill(Event, old=50)
    cancel = threading.Event()
    timer = threading.Timer(0.6, cancel.set)
    began = time.monotonic()
    with after_each_batch(once(lambda: (lock(other, Hold), timer.start()))):
        [result] = prune(retention=policy(Event, batch_size=1), pause_ms=250, cancel=cancel)
    assert time.monotonic() - began < LONGEST_SECONDS
    assert (result.reason, result.deleted) == ("cancelled", 1)


@pytest.mark.databases("postgresql", "mysql")
def test_a_locked_record_holds_up_neither_the_call_nor_the_session(other):
    def lock_records():
        other.begin(lambda: TableRun.objects.update(seconds=0))

    settings = "SELECT @@innodb_lock_wait_timeout, @@lock_wait_timeout"
    settings = settings if connection.vendor == "mysql" else "SHOW lock_timeout"
    fill(Event, old=2)
    before, began = sql(settings), time.monotonic()
    with after_each_batch(once(lock_records)):
        prune(retention=policy(Event), max_duration="200ms")
    assert time.monotonic() - began < LONGEST_SECONDS
    assert (left(Event), sql(settings)) == ([], before)


def test_a_short_lock_is_waited_out(other):
    fill(Event, old=2)
    Hold.objects.create(model="testapp.Event", match={"n": 1}, reason="case")
    lock(other, Hold)
    other.start(lambda: (time.sleep(1.3), connection.close()))
    assert prune(retention=policy(Event))[0].done
    assert left(Event) == [1]
