from contextlib import ExitStack
from random import Random

import pytest

from tests.faults.campaign import SEED, Campaign
from tests.faults.workloads import Units
from tests.faults.writer import Writer


@pytest.fixture
def kind():
    """The workload. A test chooses others by parametrizing this."""
    return Units


@pytest.fixture
def workload(kind, request, tmp_path, transactional_db):
    workload = kind(Random(f"{SEED} {request.node.name}"), tmp_path)
    workload.set_up()
    yield workload
    workload.tear_down()


@pytest.fixture
def campaign(workload):
    campaign, writer = Campaign(workload), Writer(workload)
    with ExitStack() as stack:
        writer.start()
        stack.callback(writer.stop)
        stack.callback(campaign.close)
        yield campaign
