import json

from django.contrib.sessions.models import Session
from django_celery_beat.models import IntervalSchedule, PeriodicTask

from django_retention.models import PruneRun
from tests.core.helpers import ago
from tests.servers.process import wait_until


def test_a_periodic_task_drains_the_backlog(celery, worker):
    Session.objects.bulk_create(Session(str(n), "", ago(1)) for n in range(10))
    Session.objects.create(session_key="live", expire_date=ago(-1))
    PeriodicTask.objects.create(
        name="Retention",
        task="django_retention.tasks.prune_retention",
        interval=IntervalSchedule.objects.create(every=1, period=IntervalSchedule.HOURS),
        last_run_at=ago(1),
        kwargs=json.dumps({"drain": True, "max_rows": 3}),
    )
    worker()
    celery("beat", "--scheduler=django", ready="Starting")
    wait_until(PruneRun.objects.filter(outcome="done").exists, "the drain to end")
    assert [session.pk for session in Session.objects.all()] == ["live"]
    assert [run.deleted for run in PruneRun.objects.order_by("started_at")] == [3, 3, 3, 1]
