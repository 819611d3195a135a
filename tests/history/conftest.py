import json
import subprocess
import sys

import pytest

from django_retention.history import leases
from tests.core.conftest import *  # noqa: F403
from tests.core.helpers import policy
from tests.status.conftest import take_down  # noqa: F401
from tests.testapp.models import Event


@pytest.fixture
def django(subprocess_env, transactional_db):
    """Starts a management command in another process."""
    processes = []

    def start(*arguments, **environment):
        command = [sys.executable, "-m", "django", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        processes.append(subprocess.Popen(command, env=subprocess_env | environment, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def runner(django):
    """Starts another process that deletes events one by one."""

    def start(pause_ms=50):
        retention = json.dumps(policy(Event, batch_size=1))
        # The test app has relations that fail the checks on MongoDB.
        command = ["prune_retention", "--skip-checks", "--json"]
        return django(*command, "--retention", retention, "--pause-ms", pause_ms)

    return start


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 2.0)
    return leases.LEASE_SECONDS
