"""What `retention_status --suggest` proposes for models that nobody has declared."""

import json
from io import StringIO

import pytest
from django.core.management import call_command

from django_retention.status.proposing import propose
from tests.presets.library import models as m


@pytest.mark.parametrize(
    ("model", "doubt"),
    [
        (m.Revision, "library.Article.live_revision refers to rows that would go"),
        (m.Article, "library.Comment would go too"),
        (m.ImportRun, "library.Imported would go too, and they belong to library.Article"),
        (m.ThreadMessage, "Young rows would go with old ones"),
        (m.ExportJob, "delete() of its own"),
        (m.ApprovalEvent, "library.ApprovalEvent.article ties its rows to library.Article"),
        (m.ReviewRequest, "ties its rows to library.Book"),
        (m.LoanEvent, "library.LoanEvent.book_id ties its rows to library.Book"),
        (m.FineEvent, "seems to record money"),
        (m.ScanJob, "library.Scan.job refers to rows that would go"),
        (m.Genre, "form a tree"),
        (m.Book.topics.through, "many-to-many links"),
        (m.CommentReply, 'If its old rows may go: "library": {"CommentReply": {"max_age"'),
    ],
)
def test_rows_that_may_be_in_use_get_a_reason_and_no_policy(model, doubt):
    proposal = propose(model, "default")
    assert proposal.retention is None
    assert doubt in proposal.note


def test_a_log_gets_a_policy():
    assert propose(m.PageLogEntry, "default").retention == {
        "library": {"PageLogEntry": {"max_age": "90d", "anchor": "timestamp"}}
    }


def test_nobody_is_sent_to_prune_a_parent_that_is_content():
    assert propose(m.Comment, "default").note == "It has no date field."


def test_the_dry_run_says_that_a_delete_method_is_passed_over(transactional_db):
    options = {"max_age": "1d", "anchor": "created_at", "bypass_delete": True}
    policy = {"library": {"ExportJob": options}}
    output = StringIO()
    call_command("prune_retention", "--dry-run", "--retention", json.dumps(policy), stdout=output)
    assert "The delete() method of library.ExportJob is not called." in output.getvalue()
