from django_tenants.utils import schema_context

from django_retention import prune
from django_retention.models import Hold
from django_retention.status.schedule_report import ScheduleReport
from tests.tenants.helpers import ROWS, SCHEMAS


def test_a_tenant_sees_its_own_totals_and_holds(covering):
    prune()
    for schema in ("acme", "bolt"):
        Hold.objects.create(model="sessions.Session", reason=schema, schema=schema)
    totals = {each["schema"]: each["deleted"] for each in ScheduleReport().as_json()["months"]}
    assert totals == dict.fromkeys(SCHEMAS, ROWS)
    with schema_context("acme"):
        report = ScheduleReport()
    assert [(each["schema"], each["deleted"]) for each in report.as_json()["months"]] == [
        ("acme", ROWS)
    ]
    assert ("acme" in report.as_markdown(), "bolt" in report.as_markdown()) == (True, False)
