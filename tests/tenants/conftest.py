import pytest
from django.db import connection

from tests.core.conftest import other  # noqa: F401
from tests.core.helpers import sql
from tests.tenants.helpers import ROWS, SCHEMAS
from tests.tenants.site.models import Customer, Domain


@pytest.fixture(scope="session")
def schemas(django_db_setup, django_db_blocker):
    with django_db_blocker.unblock():
        for name in SCHEMAS[1:]:
            Customer(schema_name=name).save(verbosity=0)
            sql(f"CREATE TABLE {name}.site_upload (LIKE public.site_upload INCLUDING ALL)")
        sql("DELETE FROM site_customer")


@pytest.fixture(autouse=True)
def tenants(schemas, transactional_db, monkeypatch):
    """Each schema has the same expired sessions."""
    monkeypatch.setattr("django_retention.engine.table.SECONDS_ALONE", 0)
    customers = Customer.objects.bulk_create(Customer(schema_name=name) for name in SCHEMAS)
    Domain.objects.bulk_create(Domain(tenant=c, domain=f"{c.schema_name}.test") for c in customers)
    for name in SCHEMAS:
        sql(
            f"DELETE FROM {name}.site_upload",
            f"DELETE FROM {name}.django_session",
            f"INSERT INTO {name}.django_session SELECT n, '', now() - n * interval '1 day' "
            f"FROM generate_series(1, {ROWS}) n",
        )
    yield {customer.schema_name: customer for customer in customers}
    connection.set_schema_to_public()


@pytest.fixture
def covering(settings):
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "django_retention.contrib.tenants"]
