"""On small models in the shape of Wagtail's."""

import pytest
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured

from django_retention import prune
from django_retention.config.registry import declarations
from django_retention.presets import wagtail, wagtail_forms
from tests.presets.helpers import ago, column
from tests.presets.library import models as m


@pytest.fixture(autouse=True)
def declared():
    before = dict(declarations)
    for preset in (wagtail, wagtail_forms):
        preset.declare(apps.get_app_config("library"))
    yield
    declarations.clear()
    declarations.update(before)


def revision(days=400, **fields):
    return m.Revision.objects.create(**{"object_id": "1", "created_at": ago(days), **fields})


def test_only_superseded_revisions_that_nothing_needs_go(prune_at):
    superseded = [revision(), revision()]
    m.PageLogEntry.objects.create(timestamp=ago(400), revision=superseded[0])
    page = m.Article.objects.create(live_revision=revision(), latest_revision=revision())
    comment = m.Comment.objects.create(page=page, revision_created=revision())
    m.CommentReply.objects.create(comment=comment)
    m.TaskState.objects.create(revision=revision())
    revision(approved_go_live_at=ago(-30))
    revision(days=1)
    others = [m.Comment, m.CommentReply, m.TaskState, m.PageLogEntry]
    before = column(m.Revision)

    result = prune_at("90d", "library", "revision")[-1]

    assert column(m.Revision) == before - {each.pk for each in superseded}
    assert (result.deleted, result.skipped) == (2, 5)
    assert [model.objects.count() for model in others] == [1, 1, 1, 1]


def test_the_newest_revision_of_each_object_stays(prune_at):
    moment = ago(400)
    revision(created_at=moment)
    newest = [revision(created_at=moment), revision(500, object_id="2")]
    newest.append(revision(500, base_content_type=2))
    revision(600)

    prune_at("90d", "library", "revision")

    assert column(m.Revision) == {each.pk for each in newest}


def test_log_entries_and_submissions(prune_at):
    entry, page = m.PageLogEntry.objects.create, m.Article.objects.create()
    entry(timestamp=ago(400))
    entry(timestamp=ago(400), revision=revision())
    scheduled = entry(timestamp=ago(400), revision=revision(approved_go_live_at=ago(-30)))
    young = entry(timestamp=ago(1))
    sent = [m.FormSubmission.objects.create(page=page, submit_time=ago(n)) for n in (400, 1)]

    prune_at("90d", "library", "page_log_entry", "form_submission")

    assert column(m.PageLogEntry) == {scheduled.pk, young.pk}
    assert column(m.FormSubmission) == {sent[1].pk}


def test_a_tree_can_have_no_policy():
    with pytest.raises(ImproperlyConfigured, match="form a tree"):
        prune(retention={"library": {"TreeEvent": {"max_age": "1d", "anchor": "created_at"}}})
