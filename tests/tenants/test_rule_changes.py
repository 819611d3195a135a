"""The rules are those of every tenant. A tenant's own number of days is data."""

import pytest
from django.core.management import CommandError
from django_tenants.utils import schema_context

from django_retention import prune
from django_retention.models import RuleChange
from tests.tenants.helpers import SCHEMAS, sessions
from tests.tenants.site.models import Customer
from tests.tenants.test_covering import EMPTY, OWN_AGE, UNTOUCHED, command, policy

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.usefixtures("covering")]


def test_every_tenant_waits_for_one_confirmation_from_public(settings):
    settings.RETENTION = policy(max_age="100y")
    assert all(each.done for each in prune())
    settings.RETENTION = policy()
    assert [each.reason for each in prune()] == ["unconfirmed"] * len(SCHEMAS)
    with schema_context("acme"):
        assert prune()[0].reason == "unconfirmed"
        with pytest.raises(CommandError, match="public schema"):
            command("prune_retention", "--confirm", "sessions")
    assert sessions() == UNTOUCHED
    command("prune_retention", "--confirm", "sessions")
    assert (sessions(), RuleChange.objects.count()) == (EMPTY, 2)


def test_a_tenants_days_may_change_but_not_the_least_of_them(settings):
    settings.RETENTION = policy(max_age=OWN_AGE)
    for days in (25, 10):
        Customer.objects.update(retention_days=days)
        assert all(each.done for each in prune())
    Customer.objects.update(retention_days=1)
    settings.RETENTION = policy(max_age=OWN_AGE | {"at_least": "1d"})
    assert {each.reason for each in prune()} == {"unconfirmed"}
    assert sessions() == dict.fromkeys(SCHEMAS, 9)
