from silk.config import SilkyConfig
from silk.models import Profile, Request, Response, SQLQuery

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

    prune_at("1m", "silk", "request")

    assert column(Request, "path") == {"/running"}
