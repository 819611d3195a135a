"""What the other suites take for granted about their databases."""

import subprocess
import sys

import pytest
from django.contrib.sessions.models import Session
from django.db import connection
from django.utils import timezone

pytestmark = pytest.mark.django_db(transaction=True, databases=["default", "other"])


def test_a_subprocess_sees_each_alias_apart(subprocess_env):
    Session.objects.using("other").create(session_key="a", expire_date=timezone.now())
    code = (
        "from django.contrib.sessions.models import Session as S;"
        "print(S.objects.count(), S.objects.using('other').count())"
    )
    command = [sys.executable, "-m", "django", "shell", "--verbosity=0", "-c", code]
    assert subprocess.check_output(command, env=subprocess_env, text=True) == "0 1\n"


@pytest.mark.databases("sqlite")
def test_sqlite_is_a_file_in_wal_mode():
    with connection.cursor() as cursor:
        assert cursor.execute("PRAGMA journal_mode").fetchone() == ("wal",)


@pytest.mark.databases("pgbouncer")
def test_pgbouncer_moves_a_client_between_sessions(server):
    with server.connect(connection.settings_dict["NAME"]) as first, first.transaction():
        first.execute("SELECT 1")
        connection.cursor().execute("SELECT 1")
    sessions = set()
    with connection.cursor() as cursor:
        for _ in range(10):
            cursor.execute("SELECT pg_backend_pid()")
            sessions.add(cursor.fetchone())
    assert len(sessions) > 1
