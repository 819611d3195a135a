"""Holds and kept rows make the strategy delete by rows, up to the same bound."""

import gzip
import json
import time

import pytest
from django.core.management import call_command
from django.db import connection

from django_retention import PruneError, prune
from django_retention.history.changes import HOLDS_FRESH_SECONDS
from django_retention.models import Hold
from tests.core.helpers import after_each_batch, before_statement, once, store_unchecked
from tests.partitions.helpers import (
    COLUMNS,
    daily,
    days_left,
    foretold,
    hold,
    outcome,
    policy,
    put,
    run,
    tables,
)
from tests.partitions.models import SameReading


@pytest.mark.parametrize("key", ["", ", PRIMARY KEY (n, at)"], ids=["no key", "key"])
def test_held_rows_stay_and_emptied_partitions_go(key):
    daily({41: 2, 40: 3, 39: 1, 30: 2}, with_default=True, columns=COLUMNS + key)
    put(40, tenant=7), put(60, tenant=7), put(60)
    held = hold(tenant=7)
    result = foretold()
    assert (outcome(result), result.skipped) == ((7, None), 2)
    assert (tables(), days_left()) == ({"d40", "d30", "rest"}, {40: 1, 60: 1, 30: 2})
    held.delete()
    assert (outcome(run()), tables()) == ((2, None), {"d30", "rest"})


def test_keep_last():
    daily({41: 2, 40: 3, 39: 1}, columns=f"{COLUMNS}, PRIMARY KEY (n, at)")
    result = foretold(options={"keep_last": {"count": 2}})
    assert (outcome(result), result.skipped) == ((4, None), 2)
    assert (tables(), days_left()) == ({"d40", "d39"}, {40: 1, 39: 1})


def test_a_hold_placed_between_two_partitions():
    daily({41: 2, 40: 3})
    put(40, tenant=7)
    with after_each_batch(once(lambda: hold(tenant=7))):
        result = run()
    assert (outcome(result), result.skipped, days_left()) == ((5, None), 1, {40: 1})


@pytest.mark.parametrize("with_default", [False, True])
def test_a_hold_placed_while_a_partition_is_counted(other, with_default):
    daily({40: 3}, with_default=with_default)
    put(40, tenant=7)
    with before_statement("count(*) FILTER", lambda: other.run(lambda: hold(tenant=7))):
        result = run()
    assert (outcome(result), result.skipped, days_left()) == ((3, None), 1, {40: 1})


def test_a_hold_that_cannot_be_applied_puts_the_counted_partition_back(other):
    daily({40: 3})
    broken = [Hold(model="partitions.Reading", match={"gone": 1})]
    with (
        before_statement("count(*) FILTER", lambda: other.run(lambda: store_unchecked(broken))),
        pytest.raises(PruneError, match="legal hold"),
    ):
        run()
    assert days_left() == {40: 3}


def test_a_hold_lifted_during_a_call():
    daily({41: 0, 40: 3})
    put(41, tenant=7)
    held = hold(tenant=7)
    with after_each_batch(once(lambda: (held.delete(), time.sleep(HOLDS_FRESH_SECONDS)))):
        result = run()
    assert (outcome(result), result.skipped, tables()) == ((4, None), 0, set())


def test_a_held_row_that_arrives_in_an_emptied_partition_stays(other):
    daily({40: 2})
    hold(tenant=7)
    with before_statement("LOCK TABLE ONLY", lambda: other.run(lambda: put(40, tenant=7))):
        result = run()
    assert (outcome(result), result.skipped, days_left()) == ((2, None), 1, {40: 1})


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("key", ["", ", PRIMARY KEY (n, at)"], ids=["no key", "key"])
def test_every_row_is_archived_before_its_partition_goes(settings, tmp_path, key, held):
    backend = "django.core.files.storage.FileSystemStorage"
    settings.STORAGES = {"cold": {"BACKEND": backend, "OPTIONS": {"location": tmp_path}}}
    daily({41: 2, 40: 3, 30: 2}, with_default=True, columns=COLUMNS + key)
    put(60)
    if held:
        hold(tenant=7)
    assert (outcome(foretold(options={"archive": "cold"})), tables()) == (
        (6, None),
        {"d30", "rest"},
    )
    files = [gzip.decompress(path.read_bytes()) for path in tmp_path.rglob("*.gz")]
    archived = [json.loads(line)["row"]["n"] for file in files for line in file.splitlines()]
    assert sorted(archived) == [1, 2, 3, 4, 5, 8]


def test_a_dry_run_counts_once_what_two_policies_reach():
    daily({41: 2, 35: 3, 1: 1})
    both = {"partitions": policy(SameReading)["partitions"] | policy()["partitions"]}
    for dry_run in (True, False):
        assert [result.deleted for result in prune(retention=both, dry_run=dry_run)] == [5, 0]


def test_keep_last_searches_all_partitions_once_and_not_for_each():
    daily(dict.fromkeys(range(60, 0, -2), 2))
    searches = []

    def note(execute, statement, *args):
        if "candidate" in statement and "BETWEEN" not in statement:
            searches.append(statement)
        return execute(statement, *args)

    with connection.execute_wrapper(note):
        assert run(options={"keep_last": {"count": 3, "per": ["tenant"]}}).deleted == 30
    assert len(searches) == 2


def test_a_shorter_age_drops_nothing_until_it_is_confirmed(settings):
    daily({41: 2, 40: 3, 20: 1})
    for age in ("90d", "30d"):
        settings.RETENTION = policy(max_age=age)
        (result,) = prune()
    assert (result.reason, tables()) == ("unconfirmed", {"d41", "d40", "d20"})
    call_command("prune_retention", "--confirm", "partitions.Reading", verbosity=0)
    assert tables() == {"d20"}
