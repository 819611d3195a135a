import pytest
from django.core.files.base import ContentFile
from post_office import mail
from post_office.models import STATUS, Attachment, Email, Log

from tests.presets.helpers import ago, column, command, keys_of, left_by, overwrite

TABLES = [Email, Log, Attachment, Attachment.emails.through]


@pytest.fixture(autouse=True)
def media(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path


def email(subject, days, status):
    message = mail.send(
        "to@example.com",
        "from@example.com",
        subject=subject,
        attachments={"invoice.txt": ContentFile(subject)},
    )
    message.logs.create(status=STATUS.failed, message="first try")
    return overwrite(message, status=status, created=ago(days), last_updated=ago(days))


# cleanup_mail itself fails on MySQL, which has no LIMIT in an IN subquery.
@pytest.mark.databases(exclude=["mysql"])
def test_finished_mail_goes_as_under_cleanup_mail(prune_at):
    for days in (91, 89):
        email(f"sent {days}", days, STATUS.sent)
        email(f"failed {days}", days, STATUS.failed)
    expected = left_by(command("cleanup_mail", "--days=90"), TABLES)

    prune_at("90d", "post_office", "email", "failed_email")

    assert keys_of(TABLES) == expected
    assert column(Email, "subject") == {"sent 89", "failed 89"}


@pytest.mark.parametrize(("key", "gone"), [("email", "sent"), ("failed_email", "failed")])
def test_each_key_takes_one_status_and_never_waiting_mail(prune_at, key, gone):
    statuses = {**STATUS._asdict(), "draft": None}
    for name, status in statuses.items():
        email(name, 400, status)

    prune_at("90d", "post_office", key)

    assert column(Email, "subject") == statuses.keys() - {gone}
    assert column(Log, "email") == column(Email)
    assert {message.subject for message in mail.get_queued()} == {"queued", "requeued"}


def test_attachments_stay_until_the_documented_command_removes_unused_ones(prune_at, tmp_path):
    email("unshared", 91, STATUS.sent)
    shared = email("shared", 91, STATUS.sent).attachments.get()
    waiting = email("waiting", 91, STATUS.queued)
    waiting.attachments.add(shared)

    def files():
        return {path.read_text() for path in tmp_path.rglob("*.txt")}

    prune_at("90d", "post_office", "email")
    assert files() == {"unshared", "shared", "waiting"}

    command("cleanup_mail", "--days=36500", "--delete-attachments")()
    assert files() == {"shared", "waiting"}
    assert waiting.attachments.count() == 2
