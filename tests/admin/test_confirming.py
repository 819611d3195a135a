import re

import pytest

from django_retention import prune
from django_retention.models import RuleChange
from tests.admin.helpers import act, text, url
from tests.core.helpers import fill, left, policy
from tests.testapp.models import Event

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")
NAME = "testapp.Event"


@pytest.fixture(autouse=True)
def _tightened(settings, transactional_db):
    fill(Event, old=3)
    settings.RETENTION = policy(Event, max_age="900d")
    prune()
    settings.RETENTION = policy(Event, max_age="90d")


def seen(client):
    page = client.post(url("confirm"), {"target": NAME})
    return re.search(r'name="confirmed" value="(.*?)"', page.text)[1]


def test_the_page_shows_the_change_and_records_who_confirmed_it(admin_client):
    progress = text(admin_client.get(url("progress")))
    assert ("not confirmed" in progress, "Review and confirm" in progress) == (True, True)
    assert re.search(
        r'Old rules.*"900d".*New rules.*"90d".*due now: (about )?3',
        act(admin_client, "confirm", NAME),
    )
    digest = seen(admin_client)
    assert "Confirmed the rules" in act(admin_client, "confirm", NAME, confirmed=digest)
    assert "waits any more" in act(admin_client, "confirm", NAME, confirmed=digest)
    assert RuleChange.objects.get(superseded=False).confirmed_by == "admin"
    assert (left(Event), prune()[0].deleted) == ([0, 1, 2], 3)


def test_a_page_that_showed_other_rules_confirms_nothing(admin_client, settings):
    digest = seen(admin_client)
    settings.RETENTION = policy(Event, max_age="9d")
    assert "changed again" in act(admin_client, "confirm", NAME, confirmed=digest)
    assert prune()[0].reason == "unconfirmed"


def test_it_takes_the_permission_to_control(staff):
    client = staff("view_prunerun")
    assert "Review and confirm" not in text(client.get(url("progress")))
    assert client.post(url("confirm"), {"target": NAME}).status_code == 403
