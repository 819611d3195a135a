from django.contrib.admin.models import ADDITION, LogEntry
from django.contrib.auth import get_user_model
from django.contrib.sessions.backends.db import SessionStore
from django.contrib.sessions.models import Session

from tests.presets.helpers import ago, column, command, keys_of, left_by
from tests.presets.library.models import DeviceSession


def session(expires):
    store = SessionStore()
    store["basket"] = 3
    store.set_expiry(expires)
    store.create()
    return store.session_key


def test_sessions_go_as_under_clearsessions(prune_at):
    session(ago(40))
    session(ago(seconds=5))
    live = session(ago(minutes=-5))
    expected = left_by(command("clearsessions"), [Session])

    prune_at("0s", "sessions", "session")

    assert keys_of([Session]) == expected
    assert SessionStore(live)["basket"] == 3


def test_a_sessions_age_counts_from_its_expiry(prune_at):
    session(ago(31))
    recent = session(ago(29))

    prune_at("30d", "sessions", "session")

    assert column(Session) == {recent}


def test_a_custom_session_model_needs_only_an_age(prune_at):
    DeviceSession.objects.create(session_key="expired", expire_date=ago(1))
    DeviceSession.objects.create(session_key="live", expire_date=ago(-1))

    prune_at("0s", "library", "device_session")

    assert column(DeviceSession) == {"live"}


def test_old_admin_log_entries_go_and_their_user_stays(prune_at, user):
    for days in (91, 89):
        LogEntry.objects.create(
            user=user, action_flag=ADDITION, object_repr=str(days), action_time=ago(days)
        )

    prune_at("90d", "admin", "log_entry")

    assert column(LogEntry, "object_repr") == {"89"}
    assert column(get_user_model()) == {user.pk}
