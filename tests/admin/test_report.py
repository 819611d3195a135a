from django_retention import prune
from django_retention.models import Hold
from tests.admin.helpers import text, url
from tests.core.helpers import fill, policy
from tests.testapp.models import Event


def test_the_page_and_its_downloads(staff, settings):
    settings.RETENTION = policy(Event, reason="<b>Not needed</b>")
    fill(Event, old=3)
    prune()
    Hold.objects.create(model="testapp.Event", reason="Dispute")
    client = staff("view_prunerun", "view_hold")
    assert url("report") in client.get(url("progress")).text

    page = client.get(url("report"), {"since": "2020-01-01", "until": ""})

    for words in ("deleted 30 days after at", "<b>Not needed</b>", "Dispute", "testapp_event: 3"):
        assert words in text(page)
    assert "?since=2020-01-01&amp;format=md" in page.text
    markdown = client.get(url("report"), {"format": "md"})
    assert markdown["Content-Disposition"].startswith('attachment; filename="retention-report-')
    assert markdown.text.startswith("# Retention report\n")
    assert client.get(url("report"), {"format": "json"}).json()["months"][0]["deleted"] == 3
    assert (
        client.get(url("report"), {"format": "json", "until": "2020-01-01"}).json()["months"] == []
    )


def test_it_shows_only_what_the_user_may_view(staff):
    Hold.objects.create(model="testapp.Event", reason="Dispute")
    assert staff("view_hold").get(url("report")).status_code == 403
    client = staff("view_prunerun")
    for query in ({}, {"format": "md"}, {"format": "json"}):
        assert "Dispute" not in text(client.get(url("report"), query))


def test_days_that_make_no_period(staff):
    client = staff("view_prunerun")
    assert "valid date" in text(client.get(url("report"), {"since": "soon"}))
    backwards = {"since": "2020-02-02", "until": "2020-01-01"}
    assert "after the last" in text(client.get(url("report"), backwards))
