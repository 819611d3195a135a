import pytest
from auditlog import get_logentry_model
from auditlog.registry import auditlog

from tests.presets.helpers import ago, column, command, keys_of, left_by
from tests.presets.library.models import Topic

LogEntry = get_logentry_model()


@pytest.fixture
def audited_topics():
    auditlog.register(Topic)
    yield
    auditlog.unregister(Topic)


def test_entries_go_as_under_auditlogflush(prune_at, audited_topics):
    Topic.objects.create(name="old")
    LogEntry.objects.update(timestamp=ago(92))
    recent = Topic.objects.create(name="recent")
    LogEntry.objects.get_for_object(recent).update(timestamp=ago(88))
    flush = command("auditlogflush", "--yes", f"--before-date={ago(90).date()}")
    expected = left_by(flush, [LogEntry, Topic])

    prune_at("90d", "auditlog", "log_entry")

    assert keys_of([LogEntry, Topic]) == expected
    assert column(LogEntry, "object_id") == {recent.pk}
