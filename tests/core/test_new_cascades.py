"""A foreign key that a migration adds during a call."""

import pytest
from django.db import connection

from django_retention import PruneError
from tests.core.helpers import (
    after_each_batch,
    before_statement,
    fill,
    labels,
    left,
    once,
    policy,
    prune_root,
    sql,
)
from tests.testapp import models as m

pytestmark = pytest.mark.django_db(transaction=True)

ADDED = r"from invoice to testapp_\w+, with ON DELETE (CASCADE|SET NULL), was added"


@pytest.fixture
def migrate(raw_table, other):
    """Makes an invoice for each row of a table, on another connection."""

    def add(model, rule):
        table = model._meta.db_table
        key = f"FOREIGN KEY (up) REFERENCES {table} (id) ON DELETE {rule}"
        other.run(lambda: raw_table("invoice", f"id bigint PRIMARY KEY, up bigint, {key}"))
        other.run(lambda: sql(f"INSERT INTO invoice SELECT id, id FROM {table}"))

    return add


def invoices():
    return sql("SELECT count(up) FROM invoice")[0][0]


@pytest.mark.parametrize("rule", ["CASCADE", "SET NULL"])
@pytest.mark.parametrize("options", [{}, {"filter": {"n__gte": 0}}], ids=["range", "keys"])
def test_between_batches_of_one_statement(migrate, rule, options):
    fill(m.Event, 6)
    with (
        after_each_batch(once(lambda: migrate(m.Event, rule))),
        pytest.raises(PruneError, match=ADDED) as failure,
    ):
        prune_root(policy(m.Event, batch_size=2, **options))
    assert (failure.value.results[-1].deleted, left(m.Event), invoices()) == (2, [2, 3, 4, 5], 4)


def test_between_the_plan_and_the_first_batch(migrate):
    fill(m.Event, 2)
    with (
        before_statement("OFFSET", lambda: migrate(m.Event, "CASCADE")),
        pytest.raises(PruneError, match=ADDED),
    ):
        prune_root(policy(m.Event))
    assert (left(m.Event), invoices()) == ([0, 1], 2)


@pytest.mark.databases("postgresql", "mysql")
def test_in_the_last_moment_before_the_delete(migrate):
    fill(m.Event, 2)
    with (
        before_statement(
            "DELETE `" if connection.vendor == "mysql" else 'DELETE FROM "testapp',
            lambda: migrate(m.Event, "CASCADE"),
        ),
        pytest.raises(PruneError, match=ADDED),
    ):
        prune_root(policy(m.Event))
    assert (left(m.Event), invoices()) == ([0, 1], 2)


def test_on_a_child_of_a_unit(migrate):
    for job in fill(m.Job, 3):
        m.Step.objects.create(job=job, n=job.n)
    with (
        after_each_batch(once(lambda: migrate(m.Step, "CASCADE"))),
        pytest.raises(PruneError, match=ADDED),
    ):
        prune_root(policy(m.Job, batch_size=1, cascade=labels(m.Step, m.Line)))
    assert (left(m.Job), left(m.Step), invoices()) == ([1, 2], [1, 2], 2)


def test_one_that_only_forbids_is_honoured_at_once(migrate):
    fill(m.Event, 3)
    with after_each_batch(once(lambda: migrate(m.Event, "NO ACTION"))):
        result = prune_root(policy(m.Event, batch_size=1))
    assert (result.done, result.skipped, left(m.Event)) == (True, 2, [1, 2])


def test_a_declared_one_that_is_made_anew_is_no_obstacle(migrate, other):
    fill(m.Event, 3)
    migrate(m.Event, "CASCADE")

    def again():
        other.run(lambda: sql("DROP TABLE invoice"))
        migrate(m.Event, "CASCADE")

    with after_each_batch(once(again)):
        assert prune_root(policy(m.Event, batch_size=1, cascade=["table:invoice"])).done
    assert (left(m.Event), invoices()) == ([], 0)


@pytest.mark.databases("postgresql")
def test_the_proof_travels_with_the_commit(monkeypatch):
    fill(m.Event, 3)
    statements, execute = [], connection.connection.execute

    def note(statement, **options):
        result = execute(statement, **options)
        if "RI_FKey" in statement:
            statements.append(connection.connection.info.transaction_status.name)
        return result

    monkeypatch.setattr(connection.connection, "execute", note)
    prune_root(policy(m.Event, batch_size=1))
    assert statements == ["IDLE"] * 3
