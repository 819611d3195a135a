"""The settings of a test run and its subprocesses: the suite's own, on the run's server.

The aliases `default` and `other`, and any more that the suite lists, each get a database on the
server. One for which the suite names an ENGINE is left as it is.
"""

import os
from importlib import import_module

from tests.harness.aliases import ALIASES, database

_suite = vars(import_module(os.environ["TEST_SETTINGS"]))
globals().update({name: value for name, value in _suite.items() if name.isupper()})

DATABASES = {
    alias: entry if "ENGINE" in entry else database(alias) | entry
    for alias, entry in ({alias: {} for alias in ALIASES} | _suite.get("DATABASES", {})).items()
}
