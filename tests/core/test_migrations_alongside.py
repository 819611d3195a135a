import pytest
from django.db import transaction

from django_retention.backends import backend_for
from django_retention.plan.relations import table_of
from tests.core.helpers import sql
from tests.testapp import models as m


@pytest.mark.databases("postgresql")
def test_an_index_that_is_dropped_while_the_catalogue_is_read(other):
    sql("CREATE INDEX going ON testapp_event (n)")
    with transaction.atomic():
        # The snapshot still lists the index, and PostgreSQL can no longer describe it.
        sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
        other.run(lambda: sql("DROP INDEX going"))
        assert not backend_for("default").has_index(table_of(m.Event), ["n"])
