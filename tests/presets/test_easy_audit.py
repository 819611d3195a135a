import pytest
from django.db.models.signals import post_delete
from django_celery_results.models import TaskResult
from easyaudit.models import CRUDEvent, LoginEvent, RequestEvent
from easyaudit.signals import model_signals

from django_retention import prune
from tests.presets.helpers import ago, column, keys_of, overwrite
from tests.presets.library.models import Topic

EVENTS = [CRUDEvent, LoginEvent, RequestEvent]


@pytest.fixture(autouse=True)
def watch_deletes(transactional_db):
    """What the package does by default. The settings turn it off for the other presets' sake."""
    post_delete.connect(model_signals.post_delete)
    yield
    post_delete.disconnect(model_signals.post_delete)


def events(days):
    Topic.objects.create(name="deleted").delete()
    rows = [
        CRUDEvent.objects.latest("pk"),
        LoginEvent.objects.create(login_type=LoginEvent.LOGIN),
        RequestEvent.objects.create(url="/", method="GET"),
    ]
    return {row._meta.label: {overwrite(row, datetime=ago(days)).pk} for row in rows}


def test_old_events_go_without_causing_new_ones(prune_at):
    events(91)
    recent = events(89)

    prune_at("90d", "easyaudit", "crud_event", "login_event", "request_event")

    assert keys_of(EVENTS) == recent


@pytest.mark.parametrize(("options", "copies"), [({}, 1), ({"signals": False}, 0)])
def test_other_apps_rows_are_audited_unless_signals_are_off(options, copies):
    overwrite(TaskResult.objects.create(task_id="old", status="SUCCESS"), date_done=ago(91))

    prune(retention={"django_celery_results": {"task_result": {"max_age": "90d", **options}}})

    assert column(TaskResult) == set()
    assert CRUDEvent.objects.filter(content_type__model="taskresult").count() == copies
