from datetime import timedelta

import pytest
from celery import Celery, states
from celery.app.task import Context
from django_celery_results.backends import DatabaseBackend
from django_celery_results.models import GroupResult, TaskResult

from tests.presets.helpers import ago, column, keys_of, left_by


@pytest.fixture
def celery():
    with Celery(set_as_current=False, broker="memory://", fixups=[]) as app:
        app.conf.update(
            result_backend="django-db",
            result_expires=timedelta(days=30),
            task_always_eager=True,
            task_store_eager_result=True,
        )
        assert isinstance(app.backend, DatabaseBackend)
        yield app


def age_everything(days):
    for model in (TaskResult, GroupResult):
        model.objects.update(date_created=ago(days), date_done=ago(days))


def test_finished_results_go_as_under_the_backends_cleanup(prune_at, celery):
    celery.backend.mark_as_done("succeeded", 1)
    celery.backend.mark_as_failure("failed", ValueError())
    celery.backend.mark_as_revoked("revoked")
    celery.backend.mark_as_started("slow")
    celery.GroupResult("old group", [celery.AsyncResult("succeeded")]).save()
    age_everything(31)
    celery.backend.mark_as_done("slow", 1)
    celery.GroupResult("new group", [celery.AsyncResult("slow")]).save()
    expected = left_by(celery.backend.cleanup, [TaskResult, GroupResult])

    prune_at("30d", "django_celery_results", "task_result", "group_result")

    assert keys_of([TaskResult, GroupResult]) == expected
    assert column(TaskResult, "task_id") == {"slow"}
    assert column(GroupResult, "group_id") == {"new group"}


def test_only_celerys_ready_states_go(prune_at):
    every_state = {*states.ALL_STATES, "PROGRESS"}
    for state in every_state:
        TaskResult.objects.create(task_id=state, status=state)
    age_everything(400)

    prune_at("30d", "django_celery_results", "task_result")

    assert column(TaskResult, "status") == every_state - states.READY_STATES


def test_an_open_chord_keeps_its_parts_and_still_calls_back(prune_at, celery):
    received = []

    @celery.task(shared=False)
    def collect(results):
        received.append(results)

    callback = collect.s().set(task_id="callback")
    inner = celery.GroupResult("inner", [celery.AsyncResult("nested")])
    parts = [celery.AsyncResult("early"), inner, celery.AsyncResult("late")]
    celery.backend.apply_chord(("header", parts), callback)
    celery.GroupResult("header", parts).save()

    def finish(task_id):
        request = Context(id=task_id, group="header", chord=callback)
        celery.backend.mark_as_done(task_id, task_id, request=request)

    finish("early")
    finish("nested")
    celery.backend.mark_as_done("earl", "unrelated")
    age_everything(31)

    results = prune_at("30d", "django_celery_results", "task_result", "group_result")

    assert column(TaskResult, "task_id") == {"early", "nested"}
    assert column(GroupResult, "group_id") == {"header"}
    assert sorted(result.skipped for result in results) == [1, 2]
    finish("late")
    assert received == [["early", ["nested"], "late"]]

    prune_at("30d", "django_celery_results", "task_result", "group_result")

    assert column(TaskResult, "task_id") == {"late", callback.id}
    assert column(GroupResult) == set()


def test_a_large_chord_keeps_every_part(prune_at, celery):
    task_ids = [f"task {number}" for number in range(4000)]
    TaskResult.objects.bulk_create(TaskResult(task_id=each, status="SUCCESS") for each in task_ids)
    parts = [celery.AsyncResult(each) for each in task_ids[::2]]
    celery.backend.apply_chord(("header", parts), celery.signature("collect"))
    age_everything(31)

    prune_at("30d", "django_celery_results", "task_result")

    assert column(TaskResult, "task_id") == set(task_ids[::2])
