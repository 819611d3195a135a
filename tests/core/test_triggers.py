"""The dry run names the triggers that may make its counts wrong."""

import pgtrigger
import pytest
from django.db import connection

from django_retention import PruneError
from tests.core.helpers import fill, labels, left, policy, prune_root, sql
from tests.testapp import models as m

pytestmark = pytest.mark.django_db(transaction=True)

BODIES = {
    "sqlite": ("BEGIN SELECT RAISE(ABORT, 'no'); END", "BEGIN SELECT 1; END"),
    "mysql": ("SIGNAL SQLSTATE '45000'", "SET @seen = 1"),
    "postgresql": ("EXECUTE FUNCTION refuse()", "EXECUTE FUNCTION watch()"),
}


@pytest.fixture
def trigger():
    drops = []
    if connection.vendor == "postgresql":
        for name, body in [("refuse", "RAISE 'no'"), ("watch", "RETURN OLD")]:
            head = f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql"
            sql(f"{head} AS $$BEGIN {body}; END$$")
        drops.append("DROP FUNCTION refuse, watch CASCADE")

    def create(name, event, table, *, raises):
        body = BODIES[connection.vendor][not raises]
        sql(f"CREATE TRIGGER {name} {event} ON {table} FOR EACH ROW {body}")
        if connection.vendor != "postgresql":
            drops.append(f"DROP TRIGGER {name}")

    yield create
    sql(*drops)


def test_those_that_can_stop_a_delete_are_named_on_every_table_of_a_unit(trigger):
    trigger("locked", "BEFORE DELETE", "testapp_job", raises=True)
    trigger("audit", "AFTER DELETE", "testapp_job", raises=False)
    trigger("frozen", "BEFORE UPDATE", "testapp_job", raises=True)
    trigger("late", "AFTER DELETE", "testapp_step", raises=True)
    retention = policy(m.Job, cascade=labels(m.Step, m.Line))
    notices = prune_root(retention, dry_run=True).notices
    assert [(each.split()[0], each.rpartition(": ")[2]) for each in notices] == [
        ("testapp_step", "`late`."),
        ("testapp_job", "`locked`."),
    ]
    assert prune_root(retention).notices == ()


@pytest.mark.databases("postgresql")
def test_a_rule_that_replaces_the_delete(raw_table):
    raw_table("unmanaged", "id integer PRIMARY KEY, n integer, at timestamptz")
    sql("CREATE RULE never AS ON DELETE TO unmanaged DO INSTEAD NOTHING")
    assert "`never`" in prune_root(policy(m.Unmanaged), dry_run=True).notices[0]


@pytest.mark.databases("postgresql")
def test_django_pgtrigger():
    fill(m.Event, 1)
    protect = pgtrigger.Protect(name="append_only", operation=pgtrigger.Delete)
    protect.install(m.Event)
    try:
        assert "append_only" in prune_root(policy(m.Event), dry_run=True).notices[0]
        with pytest.raises(PruneError, match="Cannot delete rows"):
            prune_root(policy(m.Event))
    finally:
        protect.uninstall(m.Event)
    assert left(m.Event) == [0]
