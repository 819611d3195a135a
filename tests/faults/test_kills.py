"""`kill -9` at random moments: 25 for each kind of work in the whole campaign."""

import pytest

from tests.faults import rule_workloads as r
from tests.faults import workloads as w
from tests.faults.campaign import FULL, times

ON_SQL = pytest.mark.databases(exclude=["mongodb"])
KINDS = [w.SharedRows, w.ArchivedUnits, w.Files, w.IndexBuild, r.Anonymized]
KINDS += [pytest.param(r.Orphans, marks=ON_SQL)]
if FULL:
    KINDS += [w.Rows, w.Units, w.ArchivedRows, r.Listed, r.Capped]
    KINDS += [pytest.param(kind, marks=ON_SQL) for kind in (r.OwnAges, r.NewestChild)]


@pytest.mark.parametrize(
    "kind", [*KINDS, pytest.param(w.Partitions, marks=pytest.mark.databases("postgresql"))]
)
def test_a_killed_call_loses_nothing_and_the_next_one_finishes(campaign, workload):
    for _kill in range(times(1, 25)):
        campaign.in_mid_call().kill()
        workload.check()
    campaign.finish()
