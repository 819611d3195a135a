"""Other runners, migrations and wrong clocks."""

from functools import partial

import pytest
from django.db import connection, models

from tests.faults import child
from tests.faults import workloads as w
from tests.faults.campaign import LEASE_SECONDS, MAIN_KINDS, times


@pytest.mark.parametrize("kind", MAIN_KINDS)
@pytest.mark.parametrize("lease_seconds", [40, LEASE_SECONDS / 100], ids=["leased", "lapsing"])
def test_four_runners_at_once_count_each_row_once(campaign, workload, lease_seconds):
    for _round in range(times(1, 5)):
        workload.replenish()
        before = set(w.numbers(workload.model))
        calls = [campaign.start(lease_seconds=lease_seconds) for _runner in range(4)]
        outcomes = [call.outcome() for call in calls]
        assert not [outcome.error for outcome in outcomes if outcome.error]
        workload.check()
        gone = before - set(w.numbers(workload.model))
        assert sum(outcome.results[-1].deleted for outcome in outcomes) == len(gone)
    campaign.finish()


@pytest.mark.databases(exclude=["mongodb"])
@pytest.mark.parametrize("kind", MAIN_KINDS)
def test_a_migration_at_the_same_time(campaign, workload):
    # A change of type rewrites the whole table.
    narrow, wide = workload.model._meta.get_field("n"), models.BigIntegerField(db_index=True)
    wide.set_attributes_from_name("n")
    wide.model = workload.model
    for _round in range(times(1, 5)):
        call = campaign.in_mid_call()
        for old, new in [(narrow, wide), (wide, narrow)]:
            with connection.schema_editor() as editor:
                editor.alter_field(workload.model, old, new)
        assert not call.outcome().error
        workload.check()
    campaign.finish()


@pytest.mark.databases(exclude=["sqlite"])  # which has no clock but its host's
@pytest.mark.parametrize(
    "kind", [w.Units, pytest.param(w.Partitions, marks=pytest.mark.databases("postgresql"))]
)
def test_a_host_whose_clock_is_a_year_ahead(campaign, workload):
    outcome = campaign.start(partial(child.set_clock_ahead, 365)).outcome()
    assert outcome.results[-1].deleted
    workload.check()
    campaign.finish()
