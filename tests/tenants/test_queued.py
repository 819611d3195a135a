"""The admin's Run now and the Celery task stay with the tenant that asked."""

import pytest
from django.contrib.auth.models import User
from django.test import Client
from django_tenants.utils import schema_context

from django_retention.admin import starting
from django_retention.models import PruneRun, TableRun
from django_retention.tasks import prune_retention
from tests.admin.helpers import act
from tests.celery_task.conftest import broker, celery, redis_url, worker  # noqa: F401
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
