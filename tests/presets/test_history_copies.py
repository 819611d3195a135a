"""Anonymising leaves earlier values in the history packages, and the dry run says so."""

import subprocess
import sys

import pytest
from auditlog.registry import auditlog

from django_retention.plan.history_copies import history_notices
from tests.presets.library.models import Book, Page, Topic

pytestmark = pytest.mark.databases("sqlite")

PGHISTORY = """
import django
from django.conf import settings
settings.configure(
    INSTALLED_APPS=["pgtrigger", "pghistory", "django_retention", "people"],
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql"}},
)
django.setup()
from django_retention.plan.history_copies import history_notices
from people.models import Person
print(*history_notices(Person, ["email", "phone"]))
"""
PERSON = """
import pghistory
from django.db import models

@pghistory.track(exclude=["phone"])
class Person(models.Model):
    email = models.TextField()
    phone = models.TextField()
"""


@pytest.mark.parametrize(
    ("model", "field", "history"),
    [(Book, "title", "library.HistoricalBook"), (Page, "text", "reversion.Version")],
)
def test_simple_history_and_reversion(model, field, history):
    (notice,) = history_notices(model, [field])
    assert notice.startswith(f"{history} keeps earlier values of `{field}`")


@pytest.mark.parametrize(
    ("options", "count"),
    [({}, 1), ({"exclude_fields": ["name"]}, 0), ({"include_fields": ["id"]}, 0)],
)
def test_auditlog_only_for_the_fields_that_it_records(options, count):
    assert history_notices(Topic, ["name"]) == []
    auditlog.register(Topic, **options)
    try:
        assert len(history_notices(Topic, ["name"])) == count
    finally:
        auditlog.unregister(Topic)


def test_pghistory(tmp_path):
    (tmp_path / "people").mkdir()
    (tmp_path / "people/models.py").write_text(PERSON)
    command = [sys.executable, "-c", PGHISTORY]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.stdout.startswith("people.PersonEvent keeps earlier values of `email`, which")
