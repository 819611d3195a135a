"""The packages' own tests again, under the same domains and keys."""

from tests.presets.test_auditlog import *  # noqa: F403
from tests.presets.test_auditlog import LogEntry
from tests.presets.test_oauth_toolkit import *  # noqa: F403
from tests.presets.test_oauth_toolkit import TABLES, DeviceGrant


def test_these_tests_run_on_the_replacements():
    assert {model._meta.app_label for model in [LogEntry, DeviceGrant, *TABLES]} == {"swapped"}
