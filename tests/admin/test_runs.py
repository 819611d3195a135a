"""The list of runs says what went from a table, who started it, and what failed."""

import html
import re

import pytest
from django.db.models import signals
from django.utils.html import strip_tags

from django_retention import PruneError, prune
from django_retention.api import execute
from django_retention.history import Origin
from django_retention.models import Hold, PruneRun, TableRun
from tests.admin.helpers import act, text, url
from tests.core.helpers import ago, connected, fill, policy
from tests.history.helpers import in_progress, lapse, stuck_after_first_batch
from tests.status.helpers import policies
from tests.testapp.models import Event, Indexed

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")


@pytest.fixture(autouse=True)
def _backlog(settings, transactional_db):
    settings.RETENTION = policies(policy(Event, batch_size=2), Indexed)
    fill(Event, old=3)
    fill(Indexed, old=40)


@pytest.fixture
def listed(admin_client):
    """The totals, and the cells of each row."""

    def read(**filters):
        page = admin_client.get(url("prunerun_changelist"), filters)
        totals = re.search(r"Runs: \d.*?Interrupted: \d+", text(page))[0]
        cells = r'<t[dh] class="field-(\w+)[^>]*>(.*?)</t[dh]>'
        rows = [re.findall(cells, row.replace("<br>", " | ")) for row in page.text.split("<tr")]
        return totals, [{k: html.unescape(strip_tags(v)) for k, v in row} for row in rows if row]

    return read


def test_under_a_policy_every_figure_is_that_policys(listed):
    def refuse(**_kwargs):
        raise ValueError("no way")

    Hold.objects.create(model="testapp.Event", match={"n": 0}, reason="case")
    with connected(signals.pre_delete, refuse, sender=Indexed), pytest.raises(PruneError):
        prune()
    prune(max_rows=30)

    totals, [later, earlier] = listed(policy="testapp.Event")
    assert totals == "Runs: 2. Rows deleted: 2. Rows anonymised: 0. Failed: 0. Interrupted: 0"
    assert (earlier["rows"], earlier["ending"], earlier["kept"]) == ("2", "done", "1: a legal hold")
    totals, [later, earlier] = listed(policy="testapp.Indexed")
    assert "Rows deleted: 30. Rows anonymised: 0. Failed: 1" in totals
    assert (later["rows"], later["reasons"]) == ("30", "stopped at its row limit")
    assert (earlier["ending"], "no way" in earlier["reasons"]) == ("failed", True)
    assert listed(policy="testapp.Event", state="failed")[1] == []
    totals, [run] = listed(state="failed")
    assert (run["rows"], "testapp.Indexed: ReceiverError" in run["reasons"]) == ("2", True)


def test_the_totals_follow_the_dates(listed, admin_client):
    prune(["testapp.Event"])
    PruneRun.objects.update(started_at=ago(3))
    prune()
    page = admin_client.get(url("prunerun_changelist"))
    today = html.unescape(re.search(r'href="(\?[^"]*)">Today', page.text)[1])
    assert "Runs: 2. Rows deleted: 43." in text(page)
    assert "Runs: 1. Rows deleted: 40." in text(
        admin_client.get(url("prunerun_changelist") + today)
    )


@pytest.mark.parametrize("filters", [{}, {"policy": "testapp.Event"}])
def test_a_running_and_a_dead_run_show_their_rows_and_are_found(listed, other, filters):
    with stuck_after_first_batch(other, policy(Event, batch_size=2)):
        in_progress()
        [run] = listed(state="running", **filters)[1]
        assert (run["rows"], listed(state="interrupted", **filters)[1]) == ("2", [])
        lapse()
        totals, [run] = listed(state="interrupted", **filters)
        assert (run["rows"], run["ending"], totals[-14:]) == ("2", "interrupted", "Interrupted: 1")
        assert listed(state="running", **filters)[1] == []
        prune(["testapp.Event"])
        assert PruneRun.objects.get(outcome="interrupted").deleted == 2
        assert len(listed(state="interrupted", **filters)[1]) == 1


def test_a_person_is_told_from_a_schedule(listed, admin_client):
    execute({"max_rows": 1}, origin=Origin(source="celery"))
    act(admin_client, "run", confirmed="yes")
    starters = [row["starter"] for row in listed()[1]]
    assert starters == ["admin (admin)", "a Celery schedule or task"]
    assert len(listed(source__exact="admin")[1]) == 1


def test_a_run_that_ends_while_it_is_read_is_not_interrupted(other):
    with stuck_after_first_batch(other, policy(Event, batch_size=2)):
        record = TableRun.objects.get()
    assert (record.outcome, record.state) == ("running", "done")
