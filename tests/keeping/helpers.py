import pytest

from django_retention.models import Hold
from tests.core.helpers import labels, policy
from tests.testapp import models as m

sql_only = pytest.mark.databases(exclude=["mongodb"])
JOBS = policy(m.Job, cascade=labels(m.Step, m.Line))
ORDER_CASCADE = labels(m.Order, m.Item, m.Parcel, m.Packing, m.Refund, m.Remark)
ORDERS = policy(m.Order, cascade=ORDER_CASCADE)


def together(*policies):
    return {"testapp": {key: rule for each in policies for key, rule in each["testapp"].items()}}


def hold(model, **match):
    return Hold.objects.create(model=model._meta.label, match=match, reason="A dispute")
