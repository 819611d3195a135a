"""`kill -9` at random moments: 200 in the whole campaign on PostgreSQL, and 175 on the others."""

import pytest

from tests.faults import workloads as w
from tests.faults.campaign import FULL, times

KINDS = [w.SharedRows, w.ArchivedUnits, w.Files, w.IndexBuild]
if FULL:
    KINDS += [w.Rows, w.Units, w.ArchivedRows]


@pytest.mark.parametrize(
    "kind", [*KINDS, pytest.param(w.Partitions, marks=pytest.mark.databases("postgresql"))]
)
def test_a_killed_call_loses_nothing_and_the_next_one_finishes(campaign, workload):
    for _kill in range(times(1, 25)):
        campaign.in_mid_call().kill()
        workload.check()
    campaign.finish()
