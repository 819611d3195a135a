import json
from contextlib import contextmanager
from threading import Event

from django_retention.config.errors import ConfigErrors
from django_retention.config.settings import read_policies
from django_retention.models import PruneRun, TableRun
from tests.core.helpers import after_each_batch, once, prune_root
from tests.servers.process import wait_until


def parsed(retention):
    faults = ConfigErrors()
    [policy] = read_policies(faults, retention)
    faults.raise_if_any()
    return policy


def both(*retentions):
    return {"testapp": {k: v for each in retentions for k, v in each["testapp"].items()}}


def in_progress():
    """Waits for a record that shows deleted rows and is still open."""
    records = TableRun.objects.filter(finished_at=None, parents__gt=0)
    return wait_until(records.first, "a run to report progress", timeout=60)


def result_of(process):
    output, errors = process.communicate(timeout=60)
    assert process.returncode == 0, errors
    return json.loads(output)[-1]


def lapse():
    """What a lease's worth of silence leads to."""
    PruneRun.objects.filter(finished_at=None).update(alive_until=0)


@contextmanager
def stuck_after_first_batch(other, retention):
    """Another connection's call, which goes on when the block ends. Yields its future."""
    reached, released = Event(), Event()

    def stay():
        reached.set()
        released.wait(60)

    with after_each_batch(once(stay)):
        call = other.start(lambda: prune_root(retention))
        try:
            assert reached.wait(60)
            yield call
        finally:
            released.set()
            call.exception(60)
