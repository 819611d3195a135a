from django_celery_results.models import TaskResult

from django_retention import prune, register
from django_retention.presets import register_installed
from tests.presets.helpers import ago, column


def prune_old_results(**options):
    for status in ("SUCCESS", "FAILURE", "STARTED"):
        TaskResult.objects.create(task_id=status, status=status)
    TaskResult.objects.update(date_done=ago(8))
    prune(retention={"django_celery_results": {"task_result": {"max_age": "7d", **options}}})
    return column(TaskResult, "status")


def test_a_policys_filter_only_narrows_the_presets(transactional_db):
    assert prune_old_results(filter={"status__in": ["SUCCESS", "STARTED"]}) == {
        "FAILURE",
        "STARTED",
    }


def test_declaring_again_replaces_the_preset(transactional_db, request):
    request.addfinalizer(register_installed)
    register(TaskResult, anchor="date_done")

    assert prune_old_results() == set()
