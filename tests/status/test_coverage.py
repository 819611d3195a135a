import json

import pytest
from django.core.management import CommandError

from tests.core.helpers import policy
from tests.status.helpers import command, policies
from tests.testapp.models import EventProxy, Job

# No test here may touch a database.
pytestmark = pytest.mark.databases("sqlite")


def uncovered(*apps):
    with pytest.raises(CommandError, match="have no rule") as failure:
        command("--coverage", *apps)
    assert failure.value.returncode == 1
    return set(str(failure.value).splitlines()[1:])


def test_rules_cascades_and_forever_cover_a_model(settings):
    everything = uncovered("testapp")
    settings.RETENTION = policies(
        policy(Job, cascade=["testapp.Step", "testapp.Line"]),
        EventProxy,
        {"testapp": {"Tag": {"max_age": "forever"}}},
    )
    covered = {f"testapp.{name}" for name in ("Job", "Step", "Line", "Event", "Tag")}
    assert everything - uncovered(" TestApp") == covered
    assert "testapp.EventProxy" not in everything


def test_a_rule_covers_subclasses_and_not_the_parent(settings):
    family = {"testapp.Order", "testapp.RushOrder", "testapp.GiftOrder"}
    settings.RETENTION = {"testapp": {"Order": {"max_age": "forever"}}}
    assert not family & uncovered("testapp")
    settings.RETENTION = {"testapp": {"Dog": {"max_age": "30d", "anchor": "at"}}}
    assert {"testapp.Animal", "testapp.Cat"} <= uncovered("tests.testapp")


def test_apps_that_are_covered_pass(settings):
    settings.RETENTION = {"sessions": {"session": {"max_age": "0s"}}}
    assert "Every model" in command("--coverage", "sessions")
    assert json.loads(command("--coverage", "sessions", "--json")) == []
    apps = {label.partition(".")[0] for label in uncovered()}
    assert apps == {"auth", "contenttypes", "testapp"}


def test_an_unknown_app():
    with pytest.raises(CommandError, match="Did you mean `sessions`"):
        command("--coverage", "session")
