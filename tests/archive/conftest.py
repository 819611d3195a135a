import pytest

from django_retention.backends.sql.records import SqlRecords
from tests.archive.helpers import LOCAL
from tests.archive.project import Project
from tests.core.conftest import *  # noqa: F403
from tests.servers.s3 import s3


@pytest.fixture(autouse=True)
def cold(settings, tmp_path, transactional_db):
    """The folder of the storage `cold`."""
    settings.MEDIA_ROOT = tmp_path / "media"
    settings.STORAGES = {
        "default": {"BACKEND": LOCAL},
        "cold": {"BACKEND": LOCAL, "OPTIONS": {"location": tmp_path / "cold"}},
    }
    return tmp_path / "cold"


@pytest.fixture(scope="module")
def bucket():
    with s3() as server:
        yield server


@pytest.fixture(params=["direct", "locked"])
def either_path(request, monkeypatch):
    monkeypatch.setattr(SqlRecords, "deletes_directly", request.param == "direct")


@pytest.fixture
def project(settings, tmp_path, monkeypatch, transactional_db):
    """The app `shop`, after its first migration."""
    monkeypatch.syspath_prepend(tmp_path)
    made = Project(tmp_path)
    settings.MIGRATION_MODULES = {**settings.MIGRATION_MODULES, "shop": made.package}
    try:
        made.begin()
        yield made
    finally:
        made.end()
