"""Rows that appear or change after a call has made its checks."""

import time
from datetime import UTC, datetime

import pytest
import time_machine
from django.db import connection

from django_retention import prune, register
from django_retention.history.changes import HOLDS_FRESH_SECONDS
from django_retention.models import Hold
from tests.core.helpers import (
    after_each_batch,
    ago,
    before_statement,
    fill,
    left,
    once,
    policy,
    prune_root,
    sql,
)
from tests.core.test_traffic import first_write, update
from tests.testapp import models as m

pytestmark = pytest.mark.django_db(transaction=True)


def test_an_epoch_in_the_wrong_unit_that_arrives_during_the_call_stays():
    fill(m.Event, 2, epoch=int(ago(90).timestamp() * 1000))
    arrive = once(lambda: m.Event.objects.create(n=9, epoch=int(ago(0).timestamp())))
    with after_each_batch(arrive):
        prune(retention=policy(m.Event, anchor="epoch", epoch="ms", batch_size=1))
    assert left(m.Event) == [9]


def test_an_epoch_stays_until_its_whole_second_is_old():
    moment = datetime(2024, 6, 30, tzinfo=UTC).timestamp()
    for n in range(2):
        m.Event.objects.create(n=n, epoch=moment - 1 + n)
    with time_machine.travel(moment + 0.5, tick=False):
        prune(retention=policy(m.Event, anchor="epoch", epoch="s", max_age="0s"))
    assert left(m.Event) == [1]


@pytest.mark.databases("sqlite")
def test_text_that_is_no_date_stays_even_among_dates(raw_table):
    raw_table("unmanaged", "id integer PRIMARY KEY, n integer, at text")
    sql("INSERT INTO unmanaged VALUES (1, 1, '1999-01-01'), (2, 2, '1999999999999')")
    prune(retention=policy(m.Unmanaged))
    assert left(m.Unmanaged) == [2]


def test_a_row_that_moves_out_of_its_batch_and_back_gets_a_second_chance(other):
    fill(m.Job, 1)
    refresh, age = (update(m.Job, 0, at=ago(days)) for days in (0, 90))
    moves = [refresh, age]

    def move(execute, statement, *args):
        # Young while its batch is tried, and old again once that has committed.
        due = first_write() in statement if len(moves) == 2 else not connection.in_atomic_block
        if moves and due:
            other.run(moves.pop(0))
        return execute(statement, *args)

    with connection.execute_wrapper(move):
        result = prune_root(policy(m.Job, cascade=["testapp.Step", "testapp.Line"]))
    assert (result.done, moves, left(m.Job)) == (True, [], [])


def test_a_row_that_comes_into_use_after_it_was_chosen_stays(other):
    fill(m.Event, 3)
    register(m.Event, anchor="at", protect={"status": "open"})
    with before_statement(first_write(), lambda: other.run(update(m.Event, 1, status="open"))):
        result = prune_root(policy(m.Event))
    assert (result.skipped, result.done, left(m.Event)) == (1, True, [1])


def test_a_filter_across_a_relation_is_asked_again(other):
    for job in fill(m.Job, 3):
        m.Invoice.objects.create(n=job.n, at=job.at, job=job)
    with before_statement(first_write(), lambda: other.run(update(m.Job, 1, at=None))):
        assert prune_root(policy(m.Invoice, filter={"job__at__isnull": False})).done
    assert left(m.Invoice) == [1]


def test_a_row_whose_hold_ends_behind_the_cursor_goes():
    fill(m.Event, 1500)
    register(m.Event, anchor="at", protect={"n__gt": 0})
    hold = Hold.objects.create(model="testapp.Event", match={"n": 0}, reason="An audit")
    with before_statement("LIMIT 1001", lambda: (hold.delete(), time.sleep(HOLDS_FRESH_SECONDS))):
        result = prune_root(policy(m.Event))
    assert (result.deleted, result.skipped, result.done) == (1, 1499, True)
