import re

import pytest

from tests.harness.suites import ROOT


@pytest.mark.databases("sqlite")
def test_each_guarantee_names_a_test_that_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text()))
    source = "".join(path.read_text() for path in ROOT.glob("tests/*/test_*.py"))
    assert named
    assert not named - set(re.findall(r"def (test_\w+)", source))
