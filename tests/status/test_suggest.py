import ast

import pytest
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db import connection, connections

from django_retention import prune
from tests.core.helpers import ago, fill, left, policy, sql
from tests.status.helpers import command, statuses
from tests.testapp.models import Event, Job, Step

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")


def suggested(*arguments):
    if connection.vendor in {"postgresql", "mysql"}:  # as their background tasks do in time
        for table in connection.introspection.table_names():
            word = "TABLE" * (connection.vendor == "mysql")
            sql(f"ANALYZE {word} {connection.ops.quote_name(table)}")
    found = statuses("--suggest", *(arguments or ["--limit", "100"]))
    return {each["table"]: each for each in found}


def pasted(*arguments):
    printed = command("--suggest", *arguments).partition("--dry-run` first.")[2]
    return ast.literal_eval("{" + printed + "}")


def test_the_largest_come_first(settings):
    fill(Event, old=20_000)
    fill(Job, old=3)
    (largest,) = suggested("--limit", "1").values()
    assert (largest["model"], largest["anchor"]) == ("testapp.Event", "at")
    assert 15_000 < largest["estimated_rows"] < 25_000
    assert largest["estimated_bytes"] > 20_000 * 20
    assert pasted("--limit", "1") == largest["retention"]


def test_a_pasted_entry_prunes_and_covers_its_children(settings):
    Step.objects.create(job=fill(Job, old=2, young=1)[0])
    found = suggested()
    assert "may go with those of testapp.Job" in found["testapp_step"]["note"]
    settings.RETENTION = found["testapp_job"]["retention"]
    assert {"testapp_job", "testapp_step"}.isdisjoint(suggested())
    prune()
    assert (left(Job), left(Step)) == ([2], [])


def test_tables_of_one_app_survive_being_pasted_together(settings):
    fill(Event, old=1)
    fill(Job, old=1)
    suggested()
    assert set(pasted("--limit", "100")["testapp"]) == {"Event", "Job"}
    assert "has this domain already" not in command("--suggest", "--limit", "100")
    settings.RETENTION = policy(Event)
    assert "has this domain already" in command("--suggest", "--limit", "100")


def test_a_table_on_several_databases_is_one_entry(settings):
    fill(Event, old=2)
    fill(Event, old=3, using="other")
    if connection.vendor in {"postgresql", "mysql"}:
        word = "TABLE" * (connection.vendor == "mysql")
        connections["other"].cursor().execute(f"ANALYZE {word} testapp_event")
    found = suggested()["testapp_event"]
    assert (found["database"], found["estimated_rows"]) == (["default", "other"], 5)
    settings.RETENTION = found["retention"]
    assert "testapp_event" not in suggested()
    prune()
    assert left(Event) == left(Event, "other") == []


def test_an_alias_that_nothing_uses_may_be_down(take_down):
    fill(Event, old=1)
    take_down()
    assert suggested()["testapp_event"]["database"] == "default"


def test_a_policy_is_not_replaced_by_one_for_another_database(settings):
    fill(Event, old=1)
    settings.RETENTION = policy(Event, database="other")
    found = suggested()["testapp_event"]
    assert (found["retention"], found["note"]) == (None, "Its policy is for the database `other`.")


@pytest.mark.databases("sqlite", "postgresql")
def test_an_entry_that_a_prune_would_refuse_is_not_offered(raw_table):
    fill(Event, old=1)
    raw_table("signatures", "event bigint REFERENCES testapp_event (id) ON DELETE CASCADE")
    found = suggested()["testapp_event"]
    assert found["retention"] is None
    assert "would also delete from table:signatures" in found["note"]
    assert "\n" not in found["note"]


def test_a_declared_table_needs_only_an_age():
    Session.objects.create(session_key="a", expire_date=ago(1))
    found = suggested()["django_session"]
    assert found["anchor"] == "expire_date"
    assert [*found["retention"]["sessions"].values()] == [{"max_age": "90d"}]


def test_accounts_and_the_history_get_no_entry(settings):
    settings.RETENTION = policy(Event)
    prune()
    User.objects.create(username="someone")
    found = suggested()
    assert found["auth_user"]["retention"] is None
    assert not [table for table in found if table.startswith("django_retention")]


@pytest.mark.databases(exclude=["mongodb"])
def test_a_table_without_a_model(raw_table):
    name = connection.ops.quote_name("odd %s name")
    raw_table(name, "id integer")
    sql(f"INSERT INTO {name} VALUES (1)")
    assert "inspectdb" in suggested()["odd %s name"]["note"]


@pytest.mark.databases("postgresql")
def test_partitions_count_towards_their_table(raw_table):
    raw_table("parted", "id integer", "PARTITION BY RANGE (id)")
    for low in (0, 100):
        bounds = f"FROM ({low}) TO ({low + 100})"
        sql(f"CREATE TABLE parted_{low} PARTITION OF parted FOR VALUES {bounds}")
    sql("INSERT INTO parted SELECT generate_series(0, 199)")
    sql("ANALYZE parted")
    found = suggested()
    assert [table for table in found if table.startswith("parted")] == ["parted"]
    assert found["parted"]["estimated_rows"] == 200
