"""On PostgreSQL, rows that are not stored in time order are walked page by page."""

import random

import pytest

from django_retention.backends.postgresql import store
from tests.core.helpers import after_each_batch, ago, left, once, policy, prune_root, sql
from tests.core.test_traffic import update
from tests.testapp.models import Event

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.databases("postgresql")]
YOUNG = list(range(500, 1000))


@pytest.fixture(autouse=True)
def scattered(transactional_db, monkeypatch):
    monkeypatch.setattr(store, "FEWEST_SCATTERED_ROWS", 100)
    rows = [Event(n=n, at=ago(1 if n in YOUNG else 900 - n)) for n in range(1000)]
    random.Random(1).shuffle(rows)
    Event.objects.bulk_create(rows)
    sql("ANALYZE testapp_event")
    yield
    sql("DELETE FROM pg_statistic WHERE starelid = 'testapp_event'::regclass")


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("max_rows", [333, 500, None])
def test_bounds_and_done_stay_exact(workers, max_rows):
    with after_each_batch() as sizes:
        result = prune_root(policy(Event, batch_size=7), max_rows=max_rows, workers=workers)
    assert (result.deleted, result.done, max(sizes)) == (max_rows or 500, max_rows != 333, 7)
    assert (len(left(Event)), left(Event)[-500:]) == (1000 - result.deleted, YOUNG)
    assert result.done or left(Event)[0] < 333  # not oldest first, so it was in storage order


def test_rows_that_are_locked_refreshed_or_moved(other):
    def meddle():
        other.run(update(Event, 498, status="moved"))
        other.run(update(Event, 497, at=ago(0)))
        other.begin(update(Event, 499, at=ago(0)))

    meddle_once = once(meddle)
    with after_each_batch(lambda: len(sizes) > 4 and meddle_once()) as sizes:
        result = prune_root(policy(Event, batch_size=7))
    other.commit()
    assert (result.reason, left(Event)) == ("locked", [497, 499, *YOUNG])
