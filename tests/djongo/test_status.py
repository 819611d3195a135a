import pytest

from django_retention import prune
from tests.core.helpers import ago
from tests.djongo.shop.models import Event
from tests.status.helpers import complaint, status, statuses

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")


def test_suggest_status_and_check(settings):
    for days in (100, 1):
        Event.objects.create(at=ago(days))
    (found,) = (each for each in statuses("--suggest") if each["model"] == "shop.Event")
    found["retention"]["shop"]["Event"]["create_index"] = False
    settings.RETENTION = found["retention"]
    assert (status()["backlog"], status()["oldest"][:10]) == (1, str(ago(100).date()))
    assert "shop.Event" in complaint()
    prune()
    assert (complaint(), Event.objects.count()) == (None, 1)
