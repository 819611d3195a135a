import getpass
import os
from datetime import timedelta
from io import StringIO

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db import connection, transaction
from django.db.models import Q
from django.test.utils import CaptureQueriesContext

from django_retention import prune
from django_retention.api import execute
from django_retention.engine.hooks import Observer
from django_retention.history import Origin
from django_retention.history.reading import live_runs, recent_runs
from django_retention.models import Hold, Outcome, PruneRun, TableRun
from tests.core.helpers import ago, fill, labels, left, policy, prune_root
from tests.history.helpers import both, in_progress, parsed, result_of
from tests.history.routers import HistoryOn
from tests.testapp.models import Event, Indexed, Job, Line, Owner, Step

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")


def test_a_call_is_recorded_with_its_policy_and_counts():
    for job in fill(Job, old=3, young=1):
        Step.objects.bulk_create([Step(job=job), Step(job=job)])
    retention = policy(Job, cascade=labels(Step, Line), filter={"n__gte": 0}, batch_size=2)
    result = prune_root(retention, max_duration="1h")
    run, record = PruneRun.objects.get(), TableRun.objects.get()
    assert (run.state, run.deleted, run.source) == (Outcome.DONE, 9, "code")
    assert (run.started_by, run.options["max_duration"]) == (getpass.getuser(), "1h")
    assert run.runner.endswith(f":{os.getpid()}")
    assert run.started_at <= record.started_at <= record.finished_at <= run.finished_at
    assert (record.policy, record.database, record.table) == (
        "testapp.Job",
        "default",
        result.table,
    )
    assert (record.parents, record.deleted, record.batches, record.backlog) == (3, 9, 2, 3)
    assert (record.counts["testapp_step"], record.remaining, record.explanation) == (6, 0, "")
    assert abs(record.cutoff - result.cutoff) < timedelta(milliseconds=1)
    assert record.rate > 0
    assert record.options["max_age"] == "30d"
    assert record.options["anchor"] == "at"
    assert record.options["filter"] == {"n__gte": 0}


def test_who_started_it(settings):
    settings.RETENTION = policy(Event)
    call_command("prune_retention", stdout=StringIO())
    assert PruneRun.objects.get().source == "command"
    run = execute({}, origin=Origin(source="admin", by="x" * 300))
    record = PruneRun.objects.get(pk=run.id)
    assert (record.source, record.started_by) == ("admin", "x" * 255)


def test_the_backlog_of_each_run_shows_it_catching_up():
    fill(Event, old=10)
    for _ in range(3):
        prune(retention=policy(Event), max_rows=4)
    records = recent_runs(parsed(policy(Event)))[::-1]
    assert [(each.parents, each.remaining) for each in records] == [(4, 6), (4, 2), (2, 0)]
    assert [each.state for each in records] == ["partial", "partial", "done"]
    assert records[0].explanation == "stopped at its row limit"


def test_a_failure_is_recorded_whatever_its_text():
    class Failing(Observer):
        def table_started(self, job):
            if job.policy.model is Event:
                raise ValueError("no \0 \ud800 é" + "x" * 11_000)

    fill(Event, old=1)
    fill(Indexed, old=1)
    execute({"retention": both(policy(Event), policy(Indexed))}, [Failing()])
    failed = TableRun.objects.get(policy="testapp.Event")
    assert failed.explanation.startswith("ValueError: no \\0 \\ud800 é")
    assert failed.state == failed.run.state == Outcome.FAILED
    assert TableRun.objects.get(policy="testapp.Indexed").state == Outcome.DONE
    assert prune_root(policy(Event)).done


@pytest.mark.databases(exclude=["mongodb"])
def test_recording_a_filter_runs_none_of_its_queries():
    owners = Owner.objects.filter(active=True)
    with CaptureQueriesContext(connection) as queries:
        prune(retention=policy(Event, filter=~Q(n__in=owners.values("n"))))
    assert not [
        each for each in queries if each["sql"].startswith("SELECT") and "owner" in each["sql"]
    ]
    [(lookup, query)] = TableRun.objects.get().options["filter"]["NOT AND"]
    assert (lookup, query.startswith("<query of testapp.Owner ")) == ("n__in", True)


def test_nothing_is_written_by_a_dry_run_no_policies_or_a_disabled_copy(settings):
    fill(Event, old=1)
    prune(retention=policy(Event), dry_run=True)
    with CaptureQueriesContext(connection) as queries:
        assert prune() == prune(retention=policy(Event), only=[]) == []
        settings.RETENTION_OPTIONS = {"enabled": False}
        prune(retention=policy(Event))
    assert not queries
    assert not PruneRun.objects.exists()


def test_building_indexes_is_not_a_tables_last_run():
    execute({"retention": policy(Event)}, indexes_only=True)
    assert PruneRun.objects.get().options["indexes_only"]
    assert recent_runs(parsed(policy(Event))) == []


def test_progress_is_visible_from_another_process(runner):
    fill(Event, old=60)
    process = runner()
    record = in_progress()
    assert (record.state, record.backlog) == (Outcome.RUNNING, 60)
    assert record.remaining == 60 - record.parents
    assert record.time_left is not None
    assert live_runs() == [record.run]
    assert result_of(process)["deleted"] == TableRun.objects.get().parents == 60
    assert live_runs() == []


@pytest.mark.parametrize(
    "alias", ["other", pytest.param("memory", marks=pytest.mark.databases(exclude=["mongodb"]))]
)
def test_a_router_moves_it_all_and_no_replica_is_read(settings, alias):
    settings.DATABASE_ROUTERS = [HistoryOn(alias)]
    fill(Event, old=3)
    Hold.objects.create(model="testapp.Event", match={"n": 1}, reason="case")
    assert prune_root(policy(Event, batch_size=1), pause_ms=600).done
    assert left(Event) == [1]
    assert [record.parents for record in recent_runs(parsed(policy(Event)))] == [2]
    assert PruneRun.objects.using(alias).count() == 1
    assert not PruneRun.objects.using("default").exists()


@pytest.mark.databases("mongodb")
def test_an_alias_that_reads_from_secondaries(django, subprocess_env):
    fill(Event, old=3)
    Hold.objects.create(model="testapp.Event", match={"n": 1}, reason="case")
    # This replica set has none, so a read that is sent to one fails.
    options = "?readPreference=secondary&serverSelectionTimeoutMS=3000&"
    entry = subprocess_env["TEST_DATABASE_ENTRY"].replace("?", options)
    script = f"from django_retention import prune; prune(retention={policy(Event)})"
    process = django("shell", "-c", script, TEST_DATABASE_ENTRY=entry)
    assert process.communicate(timeout=60)[1] == ""
    assert left(Event) == [1]


@pytest.mark.databases(exclude=["mongodb"])
def test_a_transaction_on_the_historys_alias_is_refused(settings):
    settings.DATABASE_ROUTERS = [HistoryOn("other")]
    fill(Event, old=1)
    with (
        transaction.atomic("other"),
        pytest.raises(ImproperlyConfigured, match="`other` is inside"),
    ):
        prune(retention=policy(Event))
    assert left(Event) == [0]


def test_unmigrated_tables_are_named_before_any_delete():
    fill(Event, old=1)
    call_command("migrate", "django_retention", "zero", verbosity=0)
    try:
        with pytest.raises(ImproperlyConfigured, match="migrate django_retention"):
            prune(retention=policy(Event))
    finally:
        call_command("migrate", "django_retention", verbosity=0)
    assert left(Event) == [0]


def test_the_migration_is_complete_and_the_models_pass_the_checks():
    call_command("makemigrations", "django_retention", check=True, dry_run=True, verbosity=0)
    call_command("check", "django_retention", databases=["default"], stdout=StringIO())


def test_without_time_zone_support(settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Pacific/Auckland"
    fill(Event, old=2)
    Hold.objects.create(
        model="testapp.Event", match={"n": 1}, reason="case", until=ago(0, hours=-1)
    )
    assert prune_root(policy(Event)).deleted == 1
    assert abs(PruneRun.objects.get().finished_at - ago(0)) < timedelta(minutes=5)


def old_runs(*ages):
    ids = [execute({"retention": policy(Event)}).id for _ in ages]
    for run_id, days in zip(ids, ages, strict=True):
        PruneRun.objects.filter(pk=run_id).update(finished_at=ago(days))
    return ids


def surviving(ids):
    return [PruneRun.objects.filter(pk=each).exists() for each in ids]


def test_history_goes_after_ninety_days_without_a_result_or_a_record():
    ids = old_runs(91, 89)
    assert [result.table for result in prune(retention=policy(Event))] == ["testapp_event"]
    assert surviving(ids) == [False, True]
    assert PruneRun.objects.count() == TableRun.objects.count() == 2


def test_a_policy_replaces_the_ninety_days(settings):
    ids = old_runs(400, 200)
    settings.RETENTION = {**policy(Event), "django_retention": {"PruneRun": {"max_age": "365d"}}}
    prune(only=["testapp"])
    assert surviving(ids) == [True, True]
    assert prune()[-1].deleted == 1
    assert surviving(ids) == [False, True]


def test_a_policy_of_no_age_spares_the_run_that_applies_it():
    old_runs(1)
    result = prune_root({"django_retention": {"PruneRun": {"max_age": "0s"}}})
    assert (result.deleted, result.done) == (1, True)
    assert PruneRun.objects.get().state == Outcome.DONE


def test_history_can_be_held():
    ids = old_runs(100, 100)
    Hold.objects.create(model="django_retention.PruneRun", match={"id": ids[0]}, reason="audit")
    prune(retention=policy(Event))
    assert surviving(ids) == [True, False]
