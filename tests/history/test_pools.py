"""Django's pool and PgBouncer: a call starves neither, and leaves nothing in their sessions."""

import asyncio
from contextlib import ExitStack

import pytest
from django.db import connection
from django.db.models.signals import post_delete

from django_retention import aprune, prune
from django_retention.api import execute
from django_retention.status import measuring
from django_retention.status.report import COMMAND, build_report
from tests.core.helpers import after_each_batch, connected, fill, left, once, policy, sql
from tests.history.helpers import both, parsed
from tests.servers.process import wait_until
from tests.testapp.models import Event, Indexed

pytestmark = [
    pytest.mark.django_db(transaction=True, databases="__all__"),
    pytest.mark.databases("postgresql"),
]
direct = pytest.mark.databases(exclude=["pgbouncer"])
TWO = both(policy(Event, batch_size=2), policy(Indexed, batch_size=2))
STATE = "SELECT current_setting('search_path'), current_setting('role')"
CLEAN = ('"$user", public', "none")


@pytest.fixture(autouse=True)
def rows(transactional_db, monkeypatch):
    monkeypatch.setattr("django_retention.engine.table.SECONDS_ALONE", 0)
    for model in Event, Indexed:
        fill(model, old=40)


@pytest.fixture
def twin():
    sql("CREATE SCHEMA twin")
    for table in "testapp_event", "testapp_indexed":
        sql(f"CREATE TABLE twin.{table} (LIKE {table} INCLUDING ALL)")
        sql(f"INSERT INTO twin.{table} SELECT * FROM {table}")
    yield
    sql("DROP SCHEMA twin CASCADE")


@pytest.fixture
def pool():
    def open_pool(**options):
        connection.close()
        connection.settings_dict["OPTIONS"]["pool"] = {"timeout": 5, **options}
        connection.pool.open(wait=True)
        connection.ensure_connection()
        return connection.pool

    yield open_pool
    connection.close()
    connection.close_pool()
    del connection.settings_dict["OPTIONS"]["pool"]


def in_use(pool):
    stats = pool.get_stats()
    return stats["pool_size"] - stats["pool_available"]


@direct
@pytest.mark.parametrize(("options", "workers"), [({}, 1), ({"min_size": 8}, 2)])
def test_workers_leave_half_of_the_pool(pool, options, workers):
    pool, taken = pool(**options), set()
    with after_each_batch(lambda: taken.add(in_use(pool))):
        run = execute({"retention": TWO, "workers": 4})
    assert [each.deleted for each in run.results() if each.done] == [40, 40]
    assert workers <= max(taken) <= pool.max_size // 2
    assert f"`workers` was lowered to {workers}" in run.notices[0]


@direct
def test_one_pooled_connection_is_enough(pool, other, server, monkeypatch):
    """Neither the index build, the heartbeat nor the status waits for a second."""
    monkeypatch.setattr(measuring, "TABLES_FOR_MORE_THREADS", 1)
    pool(min_size=1)
    sql(
        "ALTER TABLE testapp_event RENAME at TO was", "ALTER TABLE testapp_event ADD at timestamptz"
    )
    sql("UPDATE testapp_event SET at = was", "ALTER TABLE testapp_event DROP was")

    def stay_away():
        with server.connect(connection.settings_dict["NAME"]) as watcher:
            progress = "SELECT max(parents) FROM django_retention_tablerun"
            wait_until(lambda: watcher.execute(progress).fetchone()[0], "the heartbeat")

    [table] = build_report([parsed(policy(Event))], COMMAND).tables
    assert (table.measured.backlog.rows, table.measured.indexed) == (40, False)
    with after_each_batch(once(stay_away)):
        results = prune(retention=TWO, workers=4)
    assert [(each.deleted, each.notices) for each in results] == [(40, ())] * 2


@direct
def test_no_session_goes_back_to_the_pool_changed(twin, pool):
    pool = pool(min_size=10)
    sql("SET search_path = twin, public")

    def query(**_kwargs):
        assert sql("SELECT current_schema()") == [("twin",)]

    with connected(post_delete, query, sender=Event), after_each_batch(query):
        asyncio.run(aprune(retention=TWO, workers=3))
    assert left(Event) == []
    with ExitStack() as stack:
        others = [stack.enter_context(pool.connection()) for _ in range(9)]
        assert {each.execute(STATE).fetchone() for each in others} == {CLEAN}


def on_every_session(server, statement):
    """Open transactions each take another of PgBouncer's sessions."""
    name = connection.settings_dict["NAME"]
    with server.upstream.connect() as direct, ExitStack() as stack:
        count = "SELECT count(*) FROM pg_stat_activity WHERE datname = %s AND usesysid IS NOT NULL"
        answers = set()
        for _ in range(direct.execute(count, [name]).fetchone()[0]):
            client = stack.enter_context(server.connect(name))
            stack.enter_context(client.transaction())
            cursor = client.execute(statement)
            answers.add(cursor.fetchone() if cursor.description else None)
        return answers


@pytest.mark.databases("pgbouncer")
def test_nothing_stays_in_pgbouncers_sessions(server):
    with after_each_batch(lambda: sql("SELECT 1")):
        prune(retention=TWO, workers=4)
    assert on_every_session(server, STATE) == {CLEAN}


@pytest.mark.databases("pgbouncer")
def test_the_path_that_another_client_leaves_behind_is_not_followed(server, twin):
    try:
        with after_each_batch(once(lambda: on_every_session(server, "SET search_path = twin"))):
            prune(retention=TWO)
    finally:
        on_every_session(server, "RESET search_path")
    assert (left(Event), left(Indexed)) == ([], [])
    assert sql("SELECT count(*) FROM twin.testapp_event") == [(40,)]
