from django_retention import prune
from tests.core.helpers import sql
from tests.status.helpers import statuses
from tests.tenants.helpers import ROWS, SCHEMAS


def test_the_tenants_tables_are_suggested_as_one(covering, settings):
    settings.RETENTION = {}
    sql("DELETE FROM public.django_session", *(f"ANALYZE {s}.django_session" for s in SCHEMAS))
    (found,) = (each for each in statuses("--suggest") if each["table"] == "django_session")
    assert found["estimated_rows"] == ROWS * (len(SCHEMAS) - 1)
    settings.RETENTION = found["retention"]
    assert {result.schema for result in prune(dry_run=True)} >= set(SCHEMAS[1:])
    assert "django_session" not in {each["table"] for each in statuses("--suggest")}
