from django_tasks_db.compat import TaskResultStatus
from django_tasks_db.models import DBTaskResult, get_date_max

from tests.presets.helpers import ago, column, command, keys_of, left_by, overwrite


def task(status, finished_at):
    row = DBTaskResult.objects.create(
        args_kwargs={"args": [], "kwargs": {}},
        task_path="shop.tasks.invoice",
        backend_name="default",
        run_after=get_date_max(),
    )
    return overwrite(row, status=status, enqueued_at=ago(400), finished_at=finished_at).pk


def test_finished_tasks_go_as_under_prune_db_task_results(prune_at):
    kept = set()
    for status in TaskResultStatus:
        old = task(status, ago(15))
        kept |= {task(status, ago(13)), task(status, None)}
        if status in {TaskResultStatus.READY, TaskResultStatus.RUNNING}:
            kept.add(old)
    expected = left_by(command("prune_db_task_results", "--min-age-days=14"), [DBTaskResult])

    prune_at("14d", "django_tasks_database", "db_task_result")

    assert keys_of([DBTaskResult]) == expected
    assert column(DBTaskResult) == kept
