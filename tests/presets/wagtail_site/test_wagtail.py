"""On Wagtail's own models, with rows made through its API."""

import json
from io import StringIO

import pytest
import time_machine
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from wagtail.contrib.forms.models import FormSubmission
from wagtail.models import (
    Comment,
    CommentReply,
    Page,
    PageLogEntry,
    Revision,
    Task,
    TaskState,
    Workflow,
    WorkflowTask,
)

from django_retention import prune
from django_retention.status.proposing import propose
from tests.presets.helpers import ago, column, overwrite
from tests.presets.wagtail_site.models import Advert


@pytest.fixture
def editor(db):
    return User.objects.create_superuser("editor")


@pytest.fixture
def page(db):
    return Page.objects.get(depth=2).add_child(instance=Page(title="News"))


def revise(edited, days=400, **changes):
    with time_machine.travel(ago(days)):
        edited.refresh_from_db()
        for name, value in changes.items():
            setattr(edited, name, value)
        return edited.save_revision(log_action=True)


def prune_old(domain, *keys):
    return prune(retention={domain: {key: {"max_age": "90d"} for key in keys}})


def test_only_superseded_revisions_that_nothing_needs_go(page, editor):
    superseded = [revise(page), revise(page)]
    revise(page).publish()
    comment = Comment.objects.create(page=page, user=editor, revision_created=revise(page))
    CommentReply.objects.create(comment=comment, user=editor)
    revise(page)
    workflow = Workflow.objects.create(name="Review")
    WorkflowTask.objects.create(workflow=workflow, task=Task.objects.create(name="Read"))
    state = workflow.start(page, editor)
    revise(page, go_live_at=ago(-30)).publish()
    revise(page)
    others = [Comment, CommentReply, TaskState, PageLogEntry]
    before, counts = column(Revision), [model.objects.count() for model in others]

    result = prune_old("wagtailcore", "revision")[-1]

    assert column(Revision) == before - {each.pk for each in superseded}
    assert (result.deleted, result.skipped, result.done) == (2, 5, True)
    assert [model.objects.count() for model in others] == counts
    assert state.current_task_state.revision.as_object().title == "News"


def test_a_snippet_keeps_its_live_and_its_latest_revision(db):
    advert = Advert.objects.create(text="Sale")
    _, live, _, latest = (revise(advert, days) for days in (400, 300, 200, 100))
    live.publish()
    prune_old("wagtailcore", "revision")
    assert column(Revision) == {live.pk, latest.pk}


def test_the_newest_revision_stays_though_no_row_refers_to_it(page):
    _, newest = revise(page, 400), revise(page, 300)
    overwrite(page, latest_revision=None)
    prune_old("wagtailcore", "revision")
    assert column(Revision) == {newest.pk}


def test_log_entries_and_submissions(page):
    superseded, scheduled = revise(page), revise(page, go_live_at=ago(-30))
    with time_machine.travel(ago(400)):
        scheduled.publish()
        FormSubmission.objects.create(page=page, form_data={})
    young = FormSubmission.objects.create(page=page, form_data={})
    entries = PageLogEntry.objects
    staying = set(entries.exclude(revision=superseded).values_list("pk", flat=True))
    assert entries.filter(revision=scheduled, timestamp__lt=ago(90)).exists()

    prune_old("wagtailcore", "page_log_entry", "model_log_entry")
    prune_old("wagtailforms", "form_submission")

    assert (column(PageLogEntry), column(FormSubmission)) == (staying, {young.pk})


def test_pages_can_have_no_policy(db):
    policy = {"max_age": "1d", "anchor": "last_published_at"}
    with pytest.raises(ImproperlyConfigured, match="form a tree"):
        prune(retention={"wagtailcore": {"Page": policy}})
    assert "form a tree" in propose(Page, "default").note


def test_following_every_suggestion_loses_no_content(page):
    revise(page).publish()
    revise(page)
    content = [column(Page), column(Revision)]
    output = StringIO()
    call_command("retention_status", "--suggest", "--json", stdout=output)
    entries = [each["retention"] for each in json.loads(output.getvalue()) if each["retention"]]
    assert {"wagtailcore"} <= {domain for entry in entries for domain in entry}

    for entry in entries:
        prune(retention=entry)

    assert [column(Page), column(Revision)] == content
