"""How settings modules, in any process of a test run, find the run's server."""

import json
import os

ALIASES = ("default", "other")


def database_name(alias):
    return f"test_retention_{alias}"


def publish(server):
    os.environ["TEST_DATABASE"] = server.kind
    os.environ["TEST_DATABASE_ENTRY"] = json.dumps(server.database(database_name("<alias>")))


def database(alias):
    """The DATABASES entry for `alias` on the run's server."""
    entry = json.loads(os.environ["TEST_DATABASE_ENTRY"].replace("<alias>", alias))
    # One name for both, so that a subprocess reaches the test's database.
    return entry | {"TEST": {"NAME": entry["NAME"]}}
