from datetime import UTC, datetime, timedelta

import pytest
from django.core.management import CommandError
from django.db import connection
from django.db.models import signals

from django_retention import PruneError, prune, register
from django_retention.config.settings import standing_policies
from django_retention.history import controls
from django_retention.models import Hold, Outcome, PruneRun, TableRun
from django_retention.status import activity
from tests.core.helpers import after_each_batch, ago, connected, fill, left, once, policy
from tests.status.helpers import command, complaint, policies, status, statuses
from tests.testapp.models import Event, Indexed, Invoice, Job, Line, Step, Upload

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")

JOBS = policy(Job, cascade=["testapp.Step", "testapp.Line"])


def test_the_facts_before_and_after_a_prune(settings):
    settings.RETENTION = policy(Event)
    rows = fill(Event, old=7, young=3)
    Event.objects.create(at=None)

    before = status()
    assert (before["policy"], before["max_age"], before["state"]) == (
        "testapp.Event",
        "30d",
        "behind",
    )
    assert (before["backlog"], before["backlog_exact"], before["last_run"]) == (7, True, None)
    assert datetime.fromisoformat(before["oldest"]) == rows[0].at
    assert abs(datetime.fromisoformat(before["cutoff"]) - ago(30)) < timedelta(minutes=5)
    assert complaint() == "testapp.Event: Rows that should go are overdue by more than 2 days."
    assert len(left(Event)) == 11
    assert not PruneRun.objects.exists()

    prune()
    after = status()
    assert (after["state"], after["backlog"]) == ("up_to_date", 0)
    assert (after["last_run"]["deleted"], after["last_run"]["outcome"]) == (7, "done")
    assert datetime.fromisoformat(after["oldest"]) == rows[-1].at
    assert complaint() is None


def test_the_table_says_the_same(settings):
    settings.RETENTION = policy(Event)
    fill(Event, old=1500)
    prune(max_rows=200)
    row = command().splitlines()[2]
    for fact in ("testapp.Event", "behind", "30d", "1,300", "399 days", "200 rows"):
        assert fact in row.replace("\xa0", " ")


def test_without_policies(settings):
    assert "--suggest" in command()
    assert "has no policy" in complaint()
    assert "has no policy" in complaint("--json")
    assert statuses() == []


def test_rows_within_the_grace_are_not_overdue(settings):
    settings.RETENTION = policy(Event)
    Event.objects.create(at=ago(31))
    assert (status()["backlog"], status()["state"]) == (1, "up_to_date")
    assert complaint() is None
    assert "testapp.Event" in complaint("--grace", " 23 H ")
    assert complaint("--grace", "25h") is None
    settings.RETENTION_OPTIONS = {"grace": "1h"}
    assert status()["state"] == "behind"


def test_a_bounded_run_that_left_rows_is_behind_but_no_alarm(settings):
    settings.RETENTION = policy(Event)
    Event.objects.bulk_create(Event(at=ago(31)) for _ in range(3))
    prune(max_rows=1)
    assert status()["state"] == "behind"
    assert complaint() is None


def test_the_check_names_only_the_tables_at_fault(settings):
    settings.RETENTION = policies(Event, Indexed)
    fill(Indexed, old=1)
    assert complaint().startswith("testapp.Indexed: ")
    assert "Event" not in complaint()
    assert complaint("TestApp.event") is None


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ({"anchor": "day"}, lambda moment: moment.date()),
        ({"anchor": "epoch", "epoch": "ms"}, lambda moment: int(moment.timestamp() * 1000)),
        ({"anchor": "seconds", "epoch": "s"}, datetime.timestamp),
    ],
)
def test_other_kinds_of_anchor(settings, options, value):
    settings.RETENTION = policy(Event, **options)
    for days in (100, 1):
        Event.objects.create(**{options["anchor"]: value(ago(days))})
    found = status()
    assert (found["backlog"], found["overdue"]) == (1, True)
    assert abs(datetime.fromisoformat(found["oldest"]) - ago(100)) <= timedelta(days=1)


def test_a_placeholder_is_not_the_oldest_row(settings):
    settings.RETENTION = policy(Event)
    Event.objects.create(at=datetime(1970, 1, 1, tzinfo=UTC))
    young = Event.objects.create(at=ago(1).replace(microsecond=0))
    assert (datetime.fromisoformat(status()["oldest"]), complaint()) == (young.at, None)


def test_rows_outside_the_filter_do_not_count(settings):
    settings.RETENTION = policy(Event, filter={"status": "done"})
    fill(Event, old=3, status="open")
    assert (status()["backlog"], status()["oldest"], complaint()) == (0, None, None)


def test_protected_rows_are_not_overdue(settings):
    settings.RETENTION = JOBS
    Invoice.objects.bulk_create(Invoice(job=job) for job in fill(Job, old=1200))
    assert (status()["backlog"], complaint()) == (1200, None)
    Job.objects.create(at=ago(31))
    assert complaint() is None
    Job.objects.create(at=ago(40))
    assert "testapp.Job" in complaint()


def test_held_rows_are_not_overdue(settings):
    settings.RETENTION = JOBS
    Line.objects.create(step=Step.objects.create(n=5, job=fill(Job, old=1)[0]))
    Hold.objects.create(model="testapp.Event", reason="Elsewhere")
    hold = Hold.objects.create(model="testapp.Step", match={"n": 5}, reason="[b]Case 7[/b]")
    assert complaint() is None
    assert [each["id"] for each in status()["holds"]] == [str(hold.pk)]
    assert "Legal hold on testapp.Step: [b]Case 7[/b]" in command()
    Hold.objects.update(until=ago(1))
    assert (status()["holds"], status()["overdue"]) == ([], True)


def test_a_hold_that_no_longer_fits_fails_its_table(settings):
    settings.RETENTION = policy(Event)
    Hold.objects.create(model="testapp.Event", reason="Case 7")
    Hold.objects.update(match={"renamed": 1})
    assert status()["state"] == "failing"
    assert "renamed" in complaint()


def test_rows_under_keep_last_are_not_overdue(settings):
    settings.RETENTION = policy(Event, keep_last={"count": 2, "per": ["status"]})
    fill(Event, old=2)
    assert (status()["keep_last"], complaint()) == ({"count": 2, "per": ["status"]}, None)
    assert "keeps the last 2 per status" in command()
    Event.objects.create(at=ago(500))
    assert complaint()


def test_archive_and_files_are_shown(settings):
    settings.RETENTION = policies(
        policy(Event, archive="staticfiles"), policy(Upload, delete_files=True)
    )
    shown = [(each["archive"], each["delete_files"]) for each in statuses()]
    assert shown == [("staticfiles", False), (None, True)]
    assert "testapp.Event: archives to staticfiles\ntestapp.Upload: deletes files" in command()


def test_a_failed_run_fails_the_check_until_one_succeeds(settings):
    def refuse(**kwargs):
        raise ValueError("no way")

    settings.RETENTION = policy(Event)
    Event.objects.create(at=ago(31))
    with connected(signals.pre_delete, refuse, sender=Event), pytest.raises(PruneError):
        prune()
    assert status()["state"] == "failing"
    assert complaint().startswith("testapp.Event: The last run failed. ")
    controls.pause()
    prune()
    assert "no way" in complaint()
    controls.resume()
    prune()
    assert complaint() is None


def test_a_dead_runner_is_not_shown_as_running(settings):
    settings.RETENTION = policy(Event)
    prune()
    for model in (PruneRun, TableRun):
        model.objects.update(outcome=Outcome.RUNNING, finished_at=None)
    PruneRun.objects.update(alive_until=0)
    assert (status()["state"], status()["last_run"]["outcome"]) == ("failing", "interrupted")


def test_a_running_table(settings, other):
    settings.RETENTION = policy(Event, batch_size=2)
    fill(Event, old=6)
    seen = []
    with after_each_batch(once(lambda: seen.append(other.run(status)))):
        prune()
    assert (seen[0]["state"], seen[0]["backlog"], seen[0]["last_run"]) == ("running", 4, None)
    assert seen[0]["running"]["run"] == str(PruneRun.objects.get().pk)


def test_a_pause_shows_and_hides_no_overdue_rows(settings):
    settings.RETENTION = policies(Event, Indexed)
    fill(Event, old=1)
    controls.pause(standing_policies()[0], by="ops")
    assert [each["state"] for each in statuses()] == ["paused", "up_to_date"]
    assert "testapp_event was paused by ops" in command()
    assert "overdue" in complaint()
    settings.RETENTION_OPTIONS = {"enabled": False}
    assert [each["state"] for each in statuses()] == ["paused", "paused"]


def test_an_optional_table_that_is_absent_is_no_problem(settings):
    register(Event, anchor="at", available=lambda connection: False)
    settings.RETENTION = policy(Event)
    assert (status()["state"], complaint()) == ("absent", None)


def test_a_large_backlog_is_a_labelled_estimate(settings):
    settings.RETENTION = policy(Indexed)
    fill(Indexed, old=12_000)
    assert not status()["backlog_exact"]
    assert 10_000 <= status()["backlog"] <= 20_000
    assert "about " in command()


@pytest.mark.databases("sqlite", "postgresql")
def test_values_that_are_no_times_are_not_the_oldest(settings):
    settings.RETENTION = policy(Indexed)
    (young,) = fill(Indexed, young=1)
    odd = "17" if connection.vendor == "sqlite" else "'infinity'"
    with connection.cursor() as cursor:
        cursor.execute(f"INSERT INTO testapp_indexed (n, at) VALUES (0, {odd})")
    assert (datetime.fromisoformat(status()["oldest"]), complaint()) == (young.at, None)
    young.delete()
    assert complaint() is None


@pytest.mark.databases(exclude=["mongodb"])
def test_without_time_zones(settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Asia/Tokyo"
    settings.RETENTION = policy(Event)
    fill(Event, old=2)
    prune(max_rows=1)
    assert "399 days" in command().replace("\xa0", " ")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--grace", "30"], "has no unit"),
        (["--grace", ""], "not a duration"),
        (["testapp.Evnt"], "Did you mean `testapp.Event`"),
        (["--suggest", "--limit", "0"], "--limit"),
        (["--limit", "3"], "goes with --suggest"),
        (["--suggest", "testapp"], "takes neither"),
        (["--suggest", "--check"], "not allowed"),
    ],
)
def test_bad_arguments(settings, arguments, message):
    settings.RETENTION = policy(Event)
    with pytest.raises(CommandError, match=message):
        command(*arguments)


def test_a_table_that_is_seldom_pruned_keeps_its_last_run(settings, monkeypatch):
    monkeypatch.setattr(activity, "RECENT_RUNS", 1)
    settings.RETENTION = policies(Event, Indexed)
    fill(Event, old=3)
    prune(["testapp.Event"])
    for _ in range(5):
        prune(["testapp.Indexed"])
    assert [each["last_run"]["deleted"] for each in statuses()] == [3, 0]


def test_a_key_that_names_several_tables(settings):
    register(Event, anchor="at", key="log")
    register(Indexed, anchor="at", key="log")
    register(Upload, anchor="at", key="log", available=lambda connection: False)
    settings.RETENTION = {"testapp": {"log": {"max_age": "30d"}}}
    fill(Indexed, old=1)
    assert [each["table"] for each in statuses()] == ["testapp_event", "testapp_indexed"]
    assert complaint().startswith("testapp.log (testapp_indexed): ")


@pytest.mark.databases("sqlite", "mongodb")
@pytest.mark.parametrize(
    ("options", "backlog"),
    [
        ({"cap": {"count": 3}}, 2),
        ({"max_age": "1y", "anonymize": {"status": ""}}, 4),
        ({"max_age": "1y", "anchor": ["day", "at"]}, 4),
        ({"max_age": {"days_from": "epoch", "at_least": "7d", "default": "1y"}}, 4),
    ],
    ids=["cap", "anonymize", "anchors", "days_from"],
)
def test_the_backlog_of_each_kind_of_rule(settings, options, backlog):
    kept = {"name": "kept", "filter": {"n": -1}, "max_age": "forever"}
    settings.RETENTION = {"testapp": {"Event": [kept, {"name": "it", "anchor": "at", **options}]}}
    fill(Event, old=4, young=1)
    assert [(each["state"], each["backlog"]) for each in statuses()] == [
        ("up_to_date", 0),
        ("behind", backlog),
    ]
    prune()
    assert ([each["backlog"] for each in statuses()], complaint()) == ([0, 0], None)
