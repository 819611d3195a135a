import pytest

from django_retention import prune
from django_retention.models import Hold
from tests.admin.helpers import text, url
from tests.core.helpers import fill, left, policy
from tests.testapp.models import Event

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")


@pytest.fixture(autouse=True)
def _backlog(settings, transactional_db):
    settings.RETENTION = policy(Event)
    fill(Event, old=3)


def save(client, address=None, **fields):
    fields = {"model": "testapp.Event", "reason": "Case 7", **fields}
    return text(client.post(address or url("hold_add"), fields, follow=True))


def test_a_hold_made_in_the_admin_keeps_its_rows(admin_client):
    form = admin_client.get(url("hold_add"))
    assert "testapp.Event" in text(form)
    assert 'label="Under a policy"' in form.text
    page = save(admin_client, match='{"n": 1}')
    assert "was added successfully" in page
    assert "No row matches" not in page
    prune()
    assert left(Event) == [1]
    assert "1 kept last time" in text(admin_client.get(url("progress")))


def test_a_hold_that_matches_nothing_is_saved_with_a_warning(admin_client):
    assert "No row matches this hold" in save(admin_client, match='{"n": 99}')
    assert Hold.objects.count() == 1


def test_an_empty_match_holds_every_row(admin_client):
    assert "every row" in save(admin_client, match="")
    prune()
    assert left(Event) == [0, 1, 2]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"match": '{"nope": 1}'}, "nope"),
        ({"match": "n=1"}, "Enter a valid JSON"),
        ({"match": "[1]"}, "must map field names"),
        ({"model": "testapp.Evnt"}, "Did you mean `testapp.Event`"),
        ({"model": ""}, "This field is required"),
        ({"reason": " "}, "This field is required"),
    ],
)
def test_a_bad_hold_is_refused(admin_client, fields, message):
    assert message in save(admin_client, **fields)
    assert not Hold.objects.exists()


def test_a_hold_whose_model_has_gone_can_be_ended(admin_client):
    hold = Hold.objects.create(model="testapp.Event", reason="Case 7")
    Hold.objects.update(model="gone.Model")
    address = url("hold_change", hold.pk)
    assert '<option value="gone.Model" selected>' in admin_client.get(address).text
    page = save(admin_client, address, model="gone.Model", until_0="2020-01-01", until_1="00:00")
    assert "This hold has ended" in page


def test_controlling_runs_does_not_allow_lifting_a_hold(staff):
    hold = Hold.objects.create(model="testapp.Event", reason="Case 7")
    client = staff("view_prunerun", "control_retention", "view_hold")
    assert "Case 7" in text(client.get(url("hold_change", hold.pk)))
    assert client.post(url("hold_delete", hold.pk), {"post": "yes"}).status_code == 403
    assert url("hold_changelist") not in staff("view_prunerun").get(url("progress")).text
