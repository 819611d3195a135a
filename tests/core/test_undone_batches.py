"""Batches that do not go as planned: none is counted unless it went, and the call still ends."""

from contextlib import suppress

import pytest
from django.db import DatabaseError, connection, transaction
from django.db.models.signals import post_delete

from django_retention import PruneError, prune
from django_retention.rows.store import Busy
from tests.core.helpers import (
    after_each_batch,
    ago,
    connected,
    fill,
    left,
    policy,
    prune_root,
    sql,
)
from tests.testapp import models as m

pytestmark = pytest.mark.django_db(transaction=True)


def swallow_an_orm_error(**kwargs):
    with suppress(DatabaseError):
        m.Tag.objects.create(n=None)


def swallow_a_cursor_error(**kwargs):
    with suppress(DatabaseError):
        sql("SELECT 1 / 0")


def ask_for_a_rollback(**kwargs):
    transaction.set_rollback(True)


def save_it_again(instance, **kwargs):
    instance.save()


@pytest.mark.parametrize(
    "receiver",
    [
        swallow_an_orm_error,
        pytest.param(swallow_a_cursor_error, marks=pytest.mark.databases("postgresql")),
        ask_for_a_rollback,
        save_it_again,
    ],
)
def test_a_batch_that_a_receiver_quietly_undoes_is_an_error(receiver):
    fill(m.Event, 1)
    with connected(post_delete, receiver, sender=m.Event), pytest.raises(PruneError) as failure:
        prune(retention=policy(m.Event), max_batches=5)
    assert (failure.value.results[0].deleted, left(m.Event)) == (0, [0])
    assert "receiver" in str(failure.value)


@pytest.mark.databases("postgresql")
def test_a_keyless_parent_that_a_trigger_moves_is_not_half_deleted(raw_table):
    raw_table("unmanaged", "id integer UNIQUE, n integer, at timestamptz")
    raw_table("part", "whole integer REFERENCES unmanaged (id) ON DELETE CASCADE")
    m.Unmanaged.objects.create(id=1, n=1, at=ago(90))
    sql(
        "INSERT INTO part VALUES (1)",
        "CREATE OR REPLACE FUNCTION count_down() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN UPDATE unmanaged SET n = n - 1 WHERE id = OLD.whole; RETURN OLD; END'",
        "CREATE TRIGGER counter AFTER DELETE ON part FOR EACH ROW EXECUTE FUNCTION count_down()",
    )
    with pytest.raises(PruneError, match="primary key"):
        prune(retention=policy(m.Unmanaged, cascade=["table:part"]), max_batches=1)
    assert (left(m.Unmanaged), sql("SELECT whole FROM part")) == ([1], [(1,)])


def test_batches_grow_back_after_a_spell_of_contention():
    fill(m.Event, 1000)
    refusals = [Busy()] * 7

    def busy_at_first(execute, statement, *args):
        if "DELETE" in statement and "testapp_event" in statement and refusals:
            raise refusals.pop()
        return execute(statement, *args)

    with connection.execute_wrapper(busy_at_first), after_each_batch() as sizes:
        assert prune_root(policy(m.Event, batch_size=100)).done
    assert (sizes[0], max(sizes), left(m.Event)) == (1, 100, [])
