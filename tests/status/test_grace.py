"""A row that became due within the grace raises no alarm, whatever made it due."""

from datetime import timedelta

import pytest
from django.db.models import Exists, OuterRef, Q
from django.db.models.functions import Now

from django_retention import prune, register
from tests.core.helpers import ago, left, policy
from tests.status.helpers import complaint, policies
from tests.testapp.models import Animal, Dog, Event, Invoice, Job, Step, Version

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")

JOB_CASCADE = ["testapp.Step", "testapp.Line"]
sql_only = pytest.mark.databases(exclude=["mongodb"])


@pytest.mark.parametrize(
    "condition",
    [
        pytest.param(lambda: Q(at__lt=ago(60)), id="time"),
        pytest.param(lambda: ~Q(day__gte=ago(60).date()), id="date"),
        pytest.param(lambda: Q(at__range=(ago(999), ago(60))), id="range"),
        pytest.param(Q(at__lt=Now() - timedelta(days=60)), id="Now", marks=sql_only),
    ],
)
def test_a_filter_that_reads_the_clock(settings, condition):
    settings.RETENTION = policy(Event, filter=condition)
    Event.objects.create(at=ago(61), day=ago(61).date())
    assert complaint() is None
    assert "overdue" in complaint("--grace", "0s")
    Event.objects.create(at=ago(63), day=ago(63).date())
    assert "overdue" in complaint()


def test_a_constant_in_a_function_makes_no_row_outside_it_overdue(settings):
    start = ago(100)
    settings.RETENTION = policy(Event, filter=lambda: Q(at__gte=start))
    Event.objects.create(at=ago(101))
    assert complaint() is None


def test_a_constant_in_a_plain_filter_stays_as_it_is(settings):
    settings.RETENTION = policy(Event, filter={"at__lt": ago(100)})
    Event.objects.create(at=ago(101))
    assert "overdue" in complaint()


@sql_only
@pytest.mark.parametrize("how", ["Exists", "in"])
def test_a_protection_that_reads_the_clock_in_a_subquery(settings, how):
    def recently_invoiced():
        invoices = Invoice.objects.filter(at__gte=ago(7))
        if how == "in":
            return Q(n__in=invoices.values("n"))
        return Q(Exists(invoices.filter(n=OuterRef("n"))))

    register(Event, anchor="at", protect=recently_invoiced)
    settings.RETENTION = policy(Event)
    Event.objects.create(at=ago(400))
    Invoice.objects.create(at=ago(8))
    assert complaint() is None
    Invoice.objects.update(at=ago(10))
    assert "overdue" in complaint()


def test_a_recent_run_vouches_for_a_function_that_reads_anything_else(settings):
    released = [0]
    settings.RETENTION = policy(Event, filter=lambda: Q(n__in=released))
    Event.objects.create(n=1, at=ago(400))
    prune()
    released.append(1)
    assert complaint() is None
    assert "overdue" in complaint("--grace", "0s")


def test_a_row_that_has_just_dropped_out_of_keep_last(settings):
    settings.RETENTION = policy(Version, keep_last={"count": 1, "per": ["object_id"]})
    Version.objects.create(n=0, object_id=1, at=ago(400))
    Version.objects.create(n=1, object_id=1, at=ago(1))
    assert complaint() is None
    assert "overdue" in complaint("--grace", "23h")
    prune()
    assert left(Version) == [1]


@sql_only
def test_a_unit_that_another_policy_has_just_let_go(settings):
    cascade = ["testapp.Collar"]
    settings.RETENTION = policies(
        policy(Animal, cascade=cascade), policy(Dog, max_age="100d", cascade=cascade)
    )
    Dog.objects.create(at=ago(101))
    assert complaint() is None
    assert "testapp.Animal" in complaint("--grace", "23h")


@sql_only
def test_keep_last_that_ranks_children(settings):
    keep_last = {"count": 1, "per": ["step__n"]}
    settings.RETENTION = policy(Job, cascade=JOB_CASCADE, keep_last=keep_last)
    for days in (400, 1):
        Step.objects.create(job=Job.objects.create(at=ago(days)))
    assert complaint() is None
    assert "overdue" in complaint("--grace", "23h")
