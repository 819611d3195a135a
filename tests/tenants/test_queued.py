"""The admin's Run now and the Celery task stay with the tenant that asked."""

import pytest
from django.contrib.auth.models import User
from django.test import Client
from django_tenants.utils import schema_context

from django_retention.admin import starting
from django_retention.history import controls
from django_retention.models import PruneRun, TableRun
from django_retention.tasks import prune_retention
from tests.admin.helpers import act
from tests.celery_task.conftest import broker, celery, redis_url, worker  # noqa: F401
from tests.history.helpers import lapse
from tests.servers.process import wait_until
from tests.tenants.helpers import ONLY_ACME, ROWS, sessions

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def acme_admin():
    client = Client(headers={"host": "acme.test"})
    client.force_login(User.objects.create_superuser("operator"))
    return client


def test_run_now_without_celery(acme_admin, monkeypatch):
    monkeypatch.setattr(starting, "has_celery", lambda: False)
    assert f"{ROWS} rows deleted" in act(acme_admin, "run", confirmed="yes")
    assert sessions() == ONLY_ACME


def test_one_worker_serves_each_in_turn(acme_admin, worker):  # noqa: F811
    def finished(runs):
        return PruneRun.objects.exclude(finished_at=None).count() == runs

    assert "is queued" in act(acme_admin, "run", confirmed="yes")
    worker()
    wait_until(lambda: finished(1), "the admin's run")
    assert sessions() == ONLY_ACME

    # Two drains of one policy, whose links alternate.
    with schema_context("bolt"):
        prune_retention.delay(drain=True, fan_out=True, max_rows=10, workers=2)
    with schema_context("public"):
        prune_retention.delay(drain=True, max_rows=10)
    wait_until(lambda: finished(7), "both drains")
    assert sessions() == dict.fromkeys(ONLY_ACME, 0)
    schemas = sorted(TableRun.objects.values_list("schema", flat=True))
    assert schemas == ["acme", *["bolt"] * 3, *["public"] * 3]


def test_three_workers_share_the_tenants_and_one_is_killed(worker, covering):  # noqa: F811
    def running():
        records = TableRun.objects.filter(finished_at=None, parents__gt=0)
        return {each.schema: each.run for each in records.select_related("run")}

    def fan_out(pause_ms):
        retention = {"sessions": {"session": {"max_age": "0s", "batch_size": 1}}}
        prune_retention.delay(
            fan_out=True, drain=True, retention=retention, pause_ms=pause_ms, max_rows=20
        )

    options = "--pool=solo", "--prefetch-multiplier=1"
    workers = {}
    for n in range(3):
        process = worker(*options, f"-nw{n}", TEST_COVERS_TENANTS="1", TEST_ACKS_LATE="1")
        workers[str(process.pid)] = process
    fan_out(pause_ms=2000)
    runs = wait_until(lambda: len(found := running()) == 3 and found, "a worker in each schema")
    assert {run.runner.rpartition(":")[2] for run in runs.values()} == set(workers)

    killed = workers[runs["acme"].runner.rpartition(":")[2]]
    killed.kill()
    killed.wait()
    controls.request_stop()
    wait_until(lambda: set(running()) == {"acme"}, "Stop to reach the other two")
    lapse()

    controls.pause(schema="bolt")
    in_bolt = sessions()["bolt"]
    fan_out(pause_ms=0)
    wait_until(lambda: sessions() == {"public": 0, "acme": 0, "bolt": in_bolt}, "the drains")
    wait_until(TableRun.objects.filter(schema="bolt", reason="paused").exists, "the paused one")
    assert PruneRun.objects.get(pk=runs["acme"].pk).state == "interrupted"
