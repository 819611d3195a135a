"""An estimate is only for show, so it never fails a table."""

from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection

from django_retention.backends import backend_for
from django_retention.backends.sql.dialect import Sql
from django_retention.backends.sql.store import SqlStore
from django_retention.plan.edges import table_of
from tests.core.helpers import fill, left, policy, sql
from tests.testapp.models import Event

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.databases("mysql", exclude=["mariadb"])
@pytest.mark.parametrize("form", ["DEFAULT", "TREE", "JSON"])
def test_mysql_gives_one_whatever_its_explain_format(form):
    fill(Event, 50)
    sql("ANALYZE TABLE testapp_event", f"SET explain_format = {form}")
    try:
        assert backend_for("default").guess_rows(table_of(Event), Sql("testapp_event")) == 50
    finally:
        connection.close()


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("terminal", [False, True])
def test_one_that_fails_fails_no_table(settings, monkeypatch, terminal):
    asked = []
    monkeypatch.setattr(SqlStore, "estimate", lambda _store: asked.append(1) or {}["rows"])
    settings.RETENTION = policy(Event, batch_size=1)
    fill(Event, 10)
    output = StringIO()
    output.isatty = lambda: terminal
    call_command("prune_retention", pause_ms=150, stdout=output)
    assert (left(Event), bool(asked)) == ([], True)
