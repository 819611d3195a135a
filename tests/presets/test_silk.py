import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage
from silk.config import SilkyConfig
from silk.models import Profile, Request, Response, SQLQuery

from django_retention import prune
from tests.presets.helpers import ago, column, command, keys_of, left_by

TABLES = [Request, Response, SQLQuery, Profile, Profile.queries.through]


def record(path, started):
    request = Request.objects.create(path=path, start_time=started, end_time=started)
    Response.objects.create(request=request, status_code=200)
    query = SQLQuery.objects.create(request=request, query="SELECT 1")
    Profile.objects.create(request=request).queries.add(query)


def test_requests_go_as_under_garbage_collection(prune_at, monkeypatch):
    for days in (9, 8, 6):
        record(f"/{days}", ago(days))
    # The command leaves its limit on this object, where it would outlive the test.
    config = vars(SilkyConfig())
    monkeypatch.setitem(config, "SILKY_MAX_RECORDED_REQUESTS", 1)
    monkeypatch.setitem(config, "SILKY_MAX_RECORDED_REQUESTS_CHECK_PERCENT", 0)
    expected = left_by(command("silk_request_garbage_collect"), TABLES)

    prune_at("7d", "silk", "request")

    assert keys_of(TABLES) == expected
    assert column(Request, "path") == {"/6"}


def test_a_running_request_stays_and_a_killed_one_goes(prune_at):
    record("/finished", ago(minutes=5))
    Request.objects.create(path="/running", start_time=ago(minutes=5))
    Request.objects.create(path="/killed", start_time=ago(2))

    prune_at("1min", "silk", "request")

    assert column(Request, "path") == {"/running"}


@pytest.mark.parametrize(
    ("options", "left"), [({}, {"8.prof", "6.prof"}), ({"delete_files": True}, {"6.prof"})]
)
def test_profile_files_go_only_when_asked(transactional_db, tmp_path, monkeypatch, options, left):
    monkeypatch.setattr(Request.prof_file.field, "storage", FileSystemStorage(tmp_path))
    for days in (8, 6):
        Request(start_time=ago(days)).prof_file.save(f"{days}.prof", ContentFile(b"profile"))

    prune(retention={"silk": {"request": {"max_age": "7d", **options}}})

    assert column(Request, "prof_file") == {"6.prof"}
    assert {path.name for path in tmp_path.iterdir()} == left
