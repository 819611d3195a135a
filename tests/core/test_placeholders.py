"""A placeholder is not a date, so its row never grows old."""

from datetime import UTC, date, datetime, timedelta

import pytest
from django.db.models import Value
from django.db.models.functions import Now
from django.utils import timezone

from django_retention.config.settings import standing_policies
from django_retention.plan.expiry import current_time, expiry_of
from tests.core.helpers import ago, fill, left, policy, prune_root, sql
from tests.testapp import models as m

pytestmark = pytest.mark.django_db(transaction=True)

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
TICK = timedelta(milliseconds=1)


def events(field, values):
    m.Event.objects.bulk_create(m.Event(n=n, **{field: value}) for n, value in enumerate(values))


def noticed(result):
    return sum("placeholder" in notice for notice in result.notices)


@pytest.mark.parametrize("create_index", [True, False])
@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({"anchor": "at"}, [EPOCH, datetime(1, 6, 1, tzinfo=UTC), EPOCH - TICK, EPOCH + TICK]),
        ({"anchor": "day"}, [EPOCH.date(), date.min, date(1969, 12, 31), date(1970, 1, 2)]),
        ({"anchor": "epoch", "epoch": "s"}, [0, 0, 10**9, 10**9 + 1]),
    ],
    ids=["time", "date", "number"],
)
def test_the_epoch_and_the_year_1_stay_with_a_notice(options, values, create_index):
    events(options["anchor"], values)
    retention = policy(m.Event, batch_size=1, create_index=create_index, **options)
    calls = [prune_root(retention, dry_run=dry_run) for dry_run in (True, False, False)]
    assert [(each.deleted, each.done, noticed(each)) for each in calls] == [
        (2, True, 1),
        (2, True, 1),
        (0, True, 1),
    ]
    assert left(m.Event) == [0, 1]


@pytest.mark.parametrize("use_tz", [True, False])
def test_the_epoch_as_local_time(settings, use_tz):
    settings.TIME_ZONE, settings.USE_TZ = "Asia/Tokyo", use_tz
    zone = timezone.get_default_timezone() if use_tz else None
    events("at", [datetime(1970, 1, 1, hour, tzinfo=zone) for hour in (0, 9, 10)])
    assert (prune_root(policy(m.Event)).deleted, left(m.Event)) == (1, [0, 1])


@pytest.mark.parametrize(
    ("attribute", "default", "survivors"),
    [
        ("default", datetime(2000, 1, 1, tzinfo=UTC), [1]),
        ("default", "2000-01-01 01:00+01:00", [1]),
        ("default", date(2000, 1, 1), [1]),
        ("db_default", Value(datetime(2000, 1, 1, tzinfo=UTC)), [1]),
        ("default", datetime.min, []),
        ("default", None, []),
        ("default", lambda: datetime(2000, 1, 1, tzinfo=UTC), []),
        ("db_default", Now(), []),
    ],
)
def test_a_constant_default_stays(settings, monkeypatch, attribute, default, survivors):
    settings.TIME_ZONE = "UTC"
    events("at", [datetime(year, 1, 1, tzinfo=UTC) for year in (1999, 2000, 2001)])
    monkeypatch.setattr(m.Event._meta.get_field("at"), attribute, default)
    result = prune_root(policy(m.Event))
    assert (left(m.Event), noticed(result)) == (survivors, len(survivors))


def test_a_default_of_a_number_is_not_a_value_in_the_wrong_unit(monkeypatch):
    events("epoch", [-1, 10**9])
    monkeypatch.setattr(m.Event._meta.get_field("epoch"), "default", -1)
    assert noticed(prune_root(policy(m.Event, anchor="epoch", epoch="s")))
    assert left(m.Event) == [0]


def test_a_bounded_first_call_gives_the_notice_and_a_filter_that_leaves_them_out_does_not():
    fill(m.Event, 3)
    m.Event.objects.filter(n=0).update(at=EPOCH, status="open")
    assert noticed(prune_root(policy(m.Event), max_rows=1))
    assert not noticed(prune_root(policy(m.Event, filter={"status": "done"})))
    assert left(m.Event) == [0]


@pytest.mark.databases("postgresql")
def test_minus_infinity_stays():
    fill(m.Event, 2)
    sql("UPDATE testapp_event SET at = '-infinity' WHERE n = 0")
    assert (noticed(prune_root(policy(m.Event))), left(m.Event)) == (1, [0])


def test_the_negated_age_matches_every_row_that_is_not_old(settings):
    events("at", [ago(90), ago(1), None, EPOCH])
    settings.RETENTION = policy(m.Event)
    (standing,) = standing_policies()
    expiry = expiry_of(standing, current_time())
    assert [event.n for event in m.Event.objects.filter(expiry.age)] == [0]
    assert [event.n for event in m.Event.objects.filter(~expiry.age).order_by("n")] == [1, 2, 3]
    assert [event.n for event in m.Event.objects.filter(expiry.dated).order_by("n")] == [0, 1]
