"""Web workers start although the models make a policy unusable, so its pages must work."""

import pytest

from django_retention.models import Hold
from tests.admin.helpers import act, text, url
from tests.core.helpers import fill, left, policy
from tests.status.helpers import complaint, policies
from tests.testapp.models import Event, Indexed, Invoice, Job, Oddity, SoftDeleted

pytestmark = [
    pytest.mark.django_db(transaction=True, databases="__all__"),
    pytest.mark.databases("sqlite"),
]


@pytest.mark.parametrize(
    ("refused", "words"),
    [
        (policy(Job), "would also delete from"),
        (policy(Oddity), "register(..., follow="),
        (policy(SoftDeleted), "bypass_delete"),
        (policy(Invoice, filter={"job__renamed": 1}), "cannot apply this filter"),
        (policy(Event, cascade=["testapp.Removed"]), "No installed model"),
        (policy(Event, keep_last={"count": 1, "per": ["removed__n"]}), "no child rows"),
    ],
)
def test_every_page_works_and_says_why(admin_client, settings, refused, words):
    settings.RETENTION = policies(Indexed, refused)
    fill(Indexed, old=1)
    Hold.objects.create(model="testapp.Upload", reason="Case 7")
    assert words in act(admin_client, "pause", "testapp.Indexed")
    assert words in act(admin_client, "resume", "testapp.Indexed")
    assert "That did not work" in act(admin_client, "preview")
    assert "That did not work" in act(admin_client, "run", confirmed="yes")
    for page in ("board", "hold_add", "hold_changelist", "prunerun_changelist"):
        assert text(admin_client.get(url(page)))
    assert words in complaint()
    assert left(Indexed) == [0]


def test_a_mistyped_setting_is_shown(admin_client, settings):
    settings.RETENTION, settings.RETENTION_ENABLED = policy(Event), False
    assert "Every prune is refused. RETENTION_ENABLED" in text(admin_client.get(url("progress")))
    assert "RETENTION_ENABLED" in complaint()
