"""A hold keeps what its author meant, or is not saved."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

import pytest
from django.core.exceptions import ValidationError
from django.db import connection

from django_retention import PruneError, prune
from django_retention.config.settings import standing_policies
from django_retention.models import Hold
from django_retention.status.report import COMMAND, build_report
from tests.core.helpers import fill, left, policy
from tests.testapp.models import Event

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")
ZONE = ZoneInfo("America/New_York")


def hold(**match):
    return Hold(model="testapp.Event", match=match, reason="Case 7")


@pytest.mark.parametrize(
    ("match", "kept"),
    [
        ({"at": "2020-03-08"}, [1, 2]),
        ({"at": date(2020, 3, 8)}, [1, 2]),
        ({"at__in": [" 2020-03-07", "2020-03-09 00:00"]}, [0, 3]),
        ({"at__range": ["2020-03-07", "2020-03-08"]}, [0, 1, 2]),
        ({"at__lte": "2020-03-08"}, [0, 1, 2]),
        ({"at__lt": "2020-03-08"}, [0]),
        ({"at__gte": "2020-03-08"}, [1, 2, 3]),
        ({"at__gt": "2020-03-08"}, [1, 2, 3]),
        ({"at__lte": "2020-03-08T00:00:00"}, [0, 1]),
    ],
    ids=str,
)
def test_a_date_is_its_whole_day_even_when_the_clocks_change(settings, match, kept):
    settings.TIME_ZONE = ZONE.key
    for n, moment in enumerate([(7, 23, 59), (8, 0, 0), (8, 23, 59), (9, 0, 0)]):
        Event.objects.create(n=n, at=datetime(2020, 3, *moment, tzinfo=ZONE))
    hold(**match).save()
    prune(retention=policy(Event))
    assert left(Event) == kept


@pytest.mark.parametrize(
    "match",
    [
        {"at__range": ["2026-01-03"]},
        {"at__range": ["2026-01-03", "2026-01-02"]},
        {"n__range": [1, 2, 3]},
        {"at": "2026-02-30"},
        {"at": 5},
        {"status__regex": "("},
    ],
    ids=str,
)
def test_one_that_cannot_run_is_not_saved(match):
    fill(Event, old=1)
    with pytest.raises(ValidationError):
        hold(**match).save()
    with pytest.raises(ValidationError):
        Hold.objects.bulk_create([hold(n=1), hold(**match)])
    assert not Hold.objects.exists()


def test_one_that_was_stored_before_is_named_by_the_run():
    fill(Event, old=1)
    (stored := hold()).save()
    Hold.objects.update(match={"at__range": ["2026-01-03"]})
    with pytest.raises(PruneError, match=f"{stored.pk}.*two values"):
        prune(retention=policy(Event))
    assert left(Event) == [0]


@pytest.mark.databases("mysql")
@pytest.mark.parametrize("seconds", [30, 0.001], ids=["tried", "too slow to try"])
def test_a_part_of_a_time_needs_the_servers_time_zones(settings, monkeypatch, seconds):
    monkeypatch.setattr("django_retention.holds.validation.SECONDS_TO_TRY", seconds)
    fill(Event, old=20_000)
    settings.TIME_ZONE = ZONE.key
    assert not connection.features.has_zoneinfo_database
    with pytest.raises(ValidationError, match="time zone tables"):
        hold(at__date="2020-03-08").save()


def test_the_status_has_those_made_in_bulk(settings):
    settings.RETENTION = policy(Event)
    Hold.objects.bulk_create([hold(n=1), hold(n=2)])
    Hold.objects.filter(pk=Hold.objects.first().pk).update(table="")
    assert len(build_report(standing_policies(), COMMAND).tables[0].holds) == 2
