"""What stands between a caller and the engine."""

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured

from django_retention import PruneError, aprune
from django_retention.config.faults import Faults
from django_retention.config.options import Options
from django_retention.config.settings import read_policies
from django_retention.engine.cancel import Cancel
from django_retention.engine.run import Run
from django_retention.engine.runner import prune_tables
from tests.core.helpers import fill, left, policy
from tests.testapp.models import Event

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize("option", [{"archive": "default"}, {"delete_files": True}])
def test_a_run_without_keepers_deletes_nothing_that_needs_one(option):
    fill(Event, old=1)
    faults, run = Faults(), Run(options=Options(), cancel=Cancel())
    prune_tables(run, read_policies(faults, policy(Event, **option)), faults)
    with pytest.raises(PruneError, match="attach_keepers"):
        run.raise_if_failed()
    assert left(Event) == [0]


def test_aprune_refuses_a_cancel_that_is_no_event():
    with pytest.raises(ImproperlyConfigured, match="Not an event"):
        async_to_sync(aprune)(retention=policy(Event), cancel=True)
