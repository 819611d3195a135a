"""Monthly totals count each record once, and outlive it."""

from datetime import UTC, datetime

import pytest
from django.db.models import Q

from django_retention import prune
from django_retention.history import totals
from django_retention.history.totals import add_to_totals, monthly_totals
from django_retention.models import MonthlyTotal, PruneRun, TableRun
from tests.core.helpers import ago, fill, policy
from tests.testapp.models import Event

pytestmark = pytest.mark.django_db(transaction=True)


def delete(rows):
    fill(Event, old=rows)
    prune(retention=policy(Event))


def figures():
    found = monthly_totals("default", Q(policy="testapp.Event"))
    return [(total.deleted, total.runs, total.interrupted) for total in found]


def as_before_the_totals():
    MonthlyTotal.objects.all().delete()
    TableRun.objects.update(totalled=False)


def date_back(moment, **fields):
    for model in (PruneRun, TableRun):
        model.objects.update(**{"started_at": moment, "finished_at": moment, **fields})


def test_a_month_takes_one_row_and_outlives_its_runs():
    for rows in (2, 0, 3):
        delete(rows)
    PruneRun.objects.all().delete()
    assert (figures(), MonthlyTotal.objects.count()) == ([(5, 2, 0)], 1)


@pytest.mark.parametrize("own_policy", [False, True])
def test_earlier_runs_count_before_and_after_they_are_pruned(monkeypatch, own_policy):
    monkeypatch.setattr(totals, "RECORDS_AT_ONCE", 2)
    for rows in (1, 2, 3):
        delete(rows)
    as_before_the_totals()
    date_back(ago(40 if own_policy else 100))
    assert figures() == [(6, 3, 0)]
    if own_policy:
        prune(retention={"django_retention": {"PruneRun": {"max_age": "30d"}}})
    else:
        delete(1)
    assert (PruneRun.objects.count(), figures()[0]) == (1, (6, 3, 0))


def test_a_killed_run_counts():
    delete(4)
    as_before_the_totals()
    date_back(ago(100), finished_at=None, outcome="running")
    PruneRun.objects.update(alive_until=0)
    assert figures() == [(4, 1, 1)]
    delete(1)  # which closes it
    assert figures() == [(4, 1, 1), (1, 1, 0)]
    PruneRun.objects.filter(outcome="interrupted").update(finished_at=ago(99))
    delete(1)
    assert (PruneRun.objects.count(), figures()) == (2, [(4, 1, 1), (2, 2, 0)])


def test_a_crash_between_the_two_writes_counts_nothing_twice():
    delete(2)
    TableRun.objects.update(totalled=False)
    assert figures() == [(2, 1, 0)]
    delete(3)
    add_to_totals("default", Q())
    assert figures() == [(5, 2, 0)]


def test_two_runners_that_add_at_once(monkeypatch, other):
    delete(2)
    delete(3)
    as_before_the_totals()
    include, first = totals._include, TableRun.objects.get(deleted=2)

    def overtaken(total, record):
        monkeypatch.setattr(totals, "_include", include)
        other.run(lambda: add_to_totals("default", Q(pk=first.pk)))
        include(total, record)

    monkeypatch.setattr(totals, "_include", overtaken)
    add_to_totals("default", Q())
    assert (figures(), MonthlyTotal.objects.get().version) == ([(5, 2, 0)], 2)


def test_months_are_those_of_the_time_zone(settings):
    delete(1)
    as_before_the_totals()
    date_back(datetime(2020, 1, 31, 23, 30, tzinfo=UTC))
    settings.TIME_ZONE = "Europe/Berlin"
    assert [total.month for total in monthly_totals("default", Q())] == ["2020-02"]
