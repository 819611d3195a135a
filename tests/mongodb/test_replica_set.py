"""Three real members, reached as the alias `other`."""

import threading
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta

import pytest
from bson import ObjectId
from django.db import connections
from pymongo.errors import AutoReconnect

from django_retention import PruneError, prune
from django_retention.backends.mongodb import server
from tests.core.helpers import ago, counts, policy, prune_root
from tests.core.test_units import job_policy
from tests.mongodb.helpers import before_command, collection, fail_point, numbers, wait_until
from tests.servers.mongodb import mongodb
from tests.testapp import models as m

pytestmark = [
    pytest.mark.django_db(transaction=True, databases="__all__"),
    pytest.mark.databases(exclude=["mongodb-standalone"]),
]


@pytest.fixture(scope="module")
def members():
    with mongodb(members=3) as replica_set:
        yield replica_set


@pytest.fixture(autouse=True)
def elsewhere(members, transactional_db):
    connection = connections["other"]
    home = connection.settings_dict["HOST"]
    connection.close_pool()
    # The pruner must read from the primary all the same.
    connection.settings_dict["HOST"] = members.url() + "&readPreference=secondary"
    yield
    connection.database.client.drop_database(connection.settings_dict["NAME"])
    connection.close_pool()
    connection.settings_dict["HOST"] = home


def insert(model, old, young=0):
    times = [ago(90) + timedelta(seconds=n) for n in range(old)] + [ago(1)] * young
    documents = [{"_id": ObjectId(), "n": n, "at": at} for n, at in enumerate(times)]
    collection(model, "other").insert_many(documents)
    return documents


def step_down(members):
    before = members.primary()
    with before.connect() as client, suppress(AutoReconnect):
        client.admin.command("replSetStepDown", 5, secondaryCatchUpPeriodSecs=5)
    assert not before.hello()["isWritablePrimary"]


def test_a_step_down_in_the_middle_of_a_delete(members, other):
    insert(m.Event, 3000, 2)
    retention = policy(m.Event, database="other", batch_size=2000)
    primary = members.primary()
    with fail_point(
        primary,
        "batchedDeleteStageSleepAfterNDocuments",
        nDocs=500,
        sleepMs=1000,
        ns=collection(m.Event, "other").full_name,
    ):
        call = other.start(lambda: prune_root(retention, max_rows=2500))
        wait_until(lambda: len(numbers(m.Event, "other")) < 3002)
        assert len(numbers(m.Event, "other")) > 1002
        step_down(members)
    assert call.result(timeout=120).deleted == 2500
    assert numbers(m.Event, "other") == list(range(2500, 3002))


def test_a_step_down_in_the_middle_of_a_unit(members):
    steps = [{"n": job["n"], "job_id": job["_id"]} for job in insert(m.Job, 6, 1)]
    collection(m.Step, "other").insert_many(steps)
    with before_command("delete", m.Job, lambda: step_down(members)):
        results = prune(retention=job_policy(database="other", batch_size=2), max_rows=5)
    assert counts(results) == {"line": 0, "step": 5, "job": 5}
    assert numbers(m.Job, "other") == numbers(m.Step, "other") == [5, 6]


def a_secondary(members):
    primary = members.primary()
    return next(member for member in members.members if member is not primary)


def test_it_waits_for_a_secondary_that_is_behind(members):
    insert(m.Event, 300)
    retention = policy(m.Event, database="other", batch_size=1, create_index=False)
    assert prune_root(retention, max_replica_lag="1m", max_rows=1).deleted == 1
    with a_secondary(members).connect() as client:
        client.admin.command("configureFailPoint", "rsSyncApplyStop", mode="alwaysOn")
        resume = threading.Timer(
            0.5, lambda: client.admin.command("configureFailPoint", "rsSyncApplyStop", mode="off")
        )
        try:
            result = prune_root(retention, max_replica_lag="500ms", max_duration="4s", pause_ms=20)
        finally:
            resume.start()
        retention = policy(m.Event, database="other", create_index=False)
        assert prune_root(retention, max_replica_lag="500ms").done
        resume.join()
    assert (result.reason, result.deleted < 100) == ("replica_lag", True)
    assert numbers(m.Event, "other") == []


@contextmanager
def replication_stopped(members):
    primary = members.primary()
    with ExitStack() as stack:
        for member in members.members:
            if member is not primary:
                stack.enter_context(fail_point(member, "stopReplProducer"))
        yield


def test_a_commit_does_not_wait_for_ever_for_a_majority(members, other, monkeypatch):
    monkeypatch.setattr(server, "MAJORITY_WAIT_MS", 100)
    insert(m.Job, 1)
    retention = job_policy(database="other", create_index=False)
    with replication_stopped(members), pytest.raises(PruneError, match="did not confirm"):
        other.start(lambda: prune(retention=retention)).result(timeout=20)


def test_a_batch_that_outlasts_the_aliases_write_timeout_may_be_gone(members):
    connections["other"].settings_dict["HOST"] += "&w=majority&wTimeoutMS=100"
    with members.connect() as client:
        events = client[connections["other"].settings_dict["NAME"]][m.Event._meta.db_table]
        events.insert_one({"n": 0, "at": ago(90)})
    with replication_stopped(members), pytest.raises(PruneError, match="may be gone"):
        prune(retention=policy(m.Event, database="other", create_index=False))
    connections["other"].close_pool()
    connections["other"].settings_dict["HOST"] = members.url()
    assert numbers(m.Event, "other") == []


def test_a_member_that_is_down_has_no_known_lag(members):
    insert(m.Event, 1)
    down = a_secondary(members)
    down.kill()
    with members.connect() as client:
        status = client.admin.command
        wait_until(
            lambda: not all(each["health"] for each in status("replSetGetStatus")["members"])
        )
    try:
        with pytest.raises(PruneError, match=f"{down.address} cannot be reached"):
            prune(
                retention=policy(m.Event, database="other", create_index=False),
                max_replica_lag="1m",
            )
    finally:
        down.restart()
    assert numbers(m.Event, "other") == [0]
