import asyncio
import threading
import time

import pytest
from asgiref.sync import async_to_sync

from django_retention import aprune, prune
from tests.core.helpers import after_each_batch, ago, fill, left, once, policy, prune_root
from tests.testapp.models import Event, Indexed

pytestmark = pytest.mark.django_db(transaction=True)

every_walk = pytest.mark.parametrize(
    ("equal", "options"),
    [
        (False, {}),
        (True, {}),
        (False, {"filter": {"status": "done"}}),
        (True, {"filter": {"status": "done"}}),
    ],
    ids=["ranges", "equal", "filtered", "equal-filtered"],
)


@every_walk
@pytest.mark.parametrize(
    ("bounds", "deleted", "reason"),
    [
        ({}, 20, None),
        ({"max_rows": 0}, 0, "max_rows"),
        ({"max_rows": 7}, 7, "max_rows"),
        ({"max_rows": 19}, 19, "max_rows"),
        ({"max_rows": 20}, 20, None),
        ({"max_batches": 0}, 0, "max_batches"),
        ({"max_batches": 3}, 15, "max_batches"),
        ({"max_batches": 4}, 20, None),
        ({"max_batches": 3, "max_rows": 11}, 11, "max_rows"),
        ({"max_duration": "0s"}, 0, "max_duration"),
    ],
    ids=str,
)
def test_bounds_and_done_are_exact(equal, options, bounds, deleted, reason):
    fill(Event, 20, 3, equal=equal)
    with after_each_batch() as sizes:
        result = prune_root(policy(Event, batch_size=5, **options), **bounds)
    assert (result.deleted, result.reason, result.done) == (deleted, reason, reason is None)
    assert (len(left(Event)), left(Event)[-3:]) == (23 - deleted, [20, 21, 22])
    assert equal or left(Event)[0] == deleted
    assert all(size <= 5 for size in sizes)


@pytest.mark.parametrize("batch_size", [1, 2, 3, 7, "auto"])
def test_mixed_runs_of_equal_anchors_all_go(batch_size):
    days = [90] * 5 + [80] + [70] * 3 + [60] * 8 + [50] * 2
    moments = {day: ago(day) for day in days}
    Event.objects.bulk_create([Event(at=moments[day]) for day in days] + [Event(n=1, at=ago(1))])
    with after_each_batch() as sizes:
        assert prune_root(policy(Event, batch_size=batch_size)).done
    assert left(Event) == [1]
    assert sum(sizes) == len(days)
    assert batch_size == "auto" or max(sizes) <= batch_size


@pytest.mark.parametrize("equal", [False, True])
def test_single_batches_get_past_old_rows_that_stay(equal):
    fill(Event, 2510, equal=equal)
    Event.objects.filter(n__lt=2500).update(status="open")
    retention = policy(Event, batch_size=4, filter={"status": "done"})
    calls = [prune_root(retention, max_batches=1) for _ in range(3)]
    assert [(call.deleted, call.done) for call in calls] == [(4, False), (4, False), (2, True)]
    assert left(Event) == list(range(2500))


def test_a_row_that_arrives_behind_the_cursor_goes_too():
    fill(Event, 10)
    with after_each_batch(once(lambda: Event.objects.create(at=ago(900)))):
        result = prune_root(policy(Event, batch_size=3))
    assert (result.deleted, result.done, left(Event)) == (11, True, [])


def test_time_is_shared_so_that_no_table_starves():
    fill(Event, 500)
    fill(Indexed, 500)
    retention = {
        "testapp": policy(Event, batch_size=1)["testapp"] | policy(Indexed, batch_size=1)["testapp"]
    }
    results = prune(retention=retention, max_duration="2s", pause_ms=50)
    assert [result.reason for result in results] == ["max_duration"] * 2
    assert all(1 < result.deleted < 30 for result in results)


def test_time_that_one_table_leaves_goes_to_the_other():
    fill(Event, 4)
    retention = {"testapp": policy(Event, batch_size=1)["testapp"] | policy(Indexed)["testapp"]}
    with after_each_batch(once(lambda: time.sleep(2.1))):
        results = prune(retention=retention, max_duration="4s")
    assert [(result.deleted, result.done) for result in results] == [(4, True), (0, True)]


def test_the_shortest_time_still_makes_progress():
    fill(Event, 5)
    result = prune_root(policy(Event, batch_size=2), max_duration="0.001ms")
    assert (result.deleted, result.reason) == (2, "max_duration")


def test_a_pause_separates_batches_and_none_follows_the_last():
    fill(Event, 3)
    moments = []
    with after_each_batch(lambda: moments.append(time.monotonic())):
        prune_root(policy(Event, batch_size=2), pause_ms=200)
    assert moments[1] - moments[0] >= 0.2
    fill(Event, 1)
    assert prune_root(policy(Event), pause_ms=3_600_000).done


def test_cancel_cuts_a_pause_short_and_the_next_call_carries_on():
    fill(Event, 6, 1)
    cancel = threading.Event()
    with after_each_batch(threading.Timer(0.1, cancel.set).start):
        result = prune_root(policy(Event, batch_size=2), pause_ms=3_600_000, cancel=cancel)
    assert (result.deleted, result.done, result.reason) == (2, False, "cancelled")
    assert prune_root(policy(Event), cancel=cancel).deleted == 0
    assert prune_root(policy(Event)).deleted == 4
    assert left(Event) == [6]


def test_options_are_defaults_that_arguments_override(settings):
    fill(Event, 10)
    settings.RETENTION_OPTIONS = {"maxRows": " 3 "}
    assert prune_root(policy(Event)).deleted == 3
    assert prune_root(policy(Event), max_rows=5).deleted == 5


def test_disabled_deletes_nothing_and_says_so(settings):
    fill(Event, 2)
    settings.RETENTION_OPTIONS = {"enabled": "False"}
    result = prune_root(policy(Event))
    assert (result.deleted, result.done, result.reason) == (0, False, "disabled")
    assert prune_root(policy(Event), dry_run=True).deleted == 2
    assert left(Event) == [0, 1]


@every_walk
@pytest.mark.parametrize(
    "bounds", [{}, {"max_rows": 7}, {"max_rows": 20}, {"max_batches": 2}], ids=str
)
def test_a_dry_run_foretells_the_call(equal, options, bounds):
    fill(Event, 20, 3, equal=equal)
    retention = policy(Event, batch_size=5, **options)
    with after_each_batch() as sizes:
        dry = prune_root(retention, dry_run=True, **bounds)
    assert (len(left(Event)), sizes) == (23, [])
    real = prune_root(retention, **bounds)
    assert (dry.deleted, dry.done, dry.reason) == (real.deleted, real.done, real.reason)


def test_aprune():
    fill(Event, 3, 1)
    (result,) = async_to_sync(aprune)(retention=policy(Event), max_rows=2)
    assert (result.deleted, left(Event)) == (2, [2, 3])


def test_cancelling_the_task_stops_aprune():
    fill(Event, 5)
    deleting = threading.Event()

    async def main():
        call = aprune(retention=policy(Event, batch_size=1), pause_ms=3_600_000)
        task = asyncio.ensure_future(call)
        await asyncio.to_thread(deleting.wait, 60)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    with after_each_batch(deleting.set):
        async_to_sync(main)()
    assert left(Event) == [1, 2, 3, 4]
