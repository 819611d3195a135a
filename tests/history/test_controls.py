import threading

import pytest

from django_retention import prune
from django_retention.history import controls
from django_retention.history.reading import recent_runs
from django_retention.models import Outcome, PruneRun
from django_retention.rows.pruner import RowPruner
from tests.core.helpers import after_each_batch, fill, labels, left, once, policy, prune_root
from tests.history.helpers import both, in_progress, parsed, result_of, stuck_after_first_batch
from tests.servers.process import wait_until
from tests.testapp.models import Event, EventProxy, Indexed, Job, Line, Step

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")
TWO = both(policy(Event, batch_size=1), policy(Indexed))


def reasons(results):
    return [result.reason for result in results]


def test_stop_cuts_short_another_processs_pause(runner):
    fill(Event, old=3)
    process = runner(pause_ms=600_000)
    record = in_progress()
    assert controls.request_stop(record.run_id, by="operator") == 1
    assert result_of(process)["reason"] == "cancelled"
    run = PruneRun.objects.get()
    assert (run.state, run.stop_requested_by, left(Event)) == (Outcome.STOPPED, "operator", [1, 2])
    assert controls.request_stop() == 0
    assert prune_root(policy(Event)).done


def test_stop_ends_the_whole_run_and_leaves_the_callers_event_alone():
    fill(Event, old=3)
    fill(Indexed, old=1)
    cancel = threading.Event()
    with after_each_batch(once(controls.request_stop)):
        assert reasons(prune(retention=TWO, cancel=cancel)) == ["cancelled", "cancelled"]
    assert (left(Event), left(Indexed), cancel.is_set()) == ([1, 2], [0], False)


def test_stopping_differs_from_stopped(other):
    fill(Event, old=3)
    with stuck_after_first_batch(other, policy(Event, batch_size=1)):
        controls.request_stop()
        assert recent_runs(parsed(policy(Event)))[0].state == Outcome.STOPPING
    assert recent_runs(parsed(policy(Event)))[0].state == Outcome.STOPPED


def test_stop_reaches_an_index_build(other, monkeypatch):
    fill(Event, old=1)
    building = threading.Event()
    monkeypatch.setattr(
        RowPruner, "ensure_indexes", lambda _, stop: building.set() or stop.wait(60)
    )
    call = other.start(lambda: prune_root(policy(Event)))
    wait_until(building.is_set, "the build")
    controls.request_stop()
    assert call.result(30).reason == "cancelled"


def test_a_paused_table_stays_under_every_name_until_resumed():
    fill(Event, old=1)
    fill(Event, old=1, using="other")
    fill(Indexed, old=1)
    for _ in range(2):
        controls.pause(parsed(policy(Event)), by="operator")
    assert reasons(prune(retention=TWO)) == ["paused", None]
    assert prune_root(policy(EventProxy)).reason == "paused"
    assert prune_root(policy(Event, database="other")).deleted == 1
    assert prune_root(policy(Event), dry_run=True).deleted == 1
    assert (left(Event), recent_runs(parsed(policy(Event)))) == ([0], [])
    pauses = controls.read_pauses()
    assert controls.pause_of(parsed(policy(Event)), pauses).paused_by == "operator"
    assert controls.pause_of(parsed(policy(Indexed)), pauses) is None
    controls.resume(parsed(policy(Event)))
    assert prune_root(policy(Event)).deleted == 1


def test_resuming_everything_keeps_a_tables_own_pause():
    controls.pause()
    controls.pause(parsed(policy(Event)))
    assert reasons(prune(retention=TWO)) == ["paused", "paused"]
    controls.resume()
    assert reasons(prune(retention=TWO)) == ["paused", None]


def test_a_paused_table_loses_no_rows_through_a_cascade():
    [job] = fill(Job, old=1)
    Step.objects.create(job=job)
    retention = policy(Job, cascade=labels(Step, Line))
    controls.pause(parsed(policy(Step, anchor="n", epoch="s", cascade=labels(Line))))
    assert prune_root(retention).reason == "paused"
    assert controls.pause_of(parsed(retention), controls.read_pauses()).table == "testapp_step"
    assert left(Step) == [0]


def test_pause_reaches_a_runner_in_another_process(runner):
    fill(Event, old=1000)
    process = runner()
    in_progress()
    controls.pause()
    result = result_of(process)
    assert (result["reason"], len(left(Event))) == ("paused", 1000 - result["deleted"])
