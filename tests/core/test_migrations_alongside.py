import pytest
from django.db import connection, transaction

from django_retention.backends import backend_for
from django_retention.plan.edges import table_of
from tests.core.helpers import after_each_batch, left, once, policy, prune_root, sql
from tests.testapp import models as m


@pytest.mark.databases("postgresql")
def test_an_index_that_is_dropped_while_the_catalogue_is_read(other):
    sql("CREATE INDEX going ON testapp_event (n)")
    with transaction.atomic():
        # The snapshot still lists the index, and PostgreSQL can no longer describe it.
        sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
        other.run(lambda: sql("DROP INDEX going"))
        assert not backend_for("default").has_index(table_of(m.Event), ["n"])


@pytest.mark.databases("sqlite", "postgresql", "mysql")
@pytest.mark.django_db(transaction=True)
def test_the_anchor_index_is_dropped_between_batches(raw_table):
    raw_table("unmanaged", "id integer PRIMARY KEY, n integer, at date")
    sql("CREATE INDEX doomed ON unmanaged (at)")
    sql("INSERT INTO unmanaged VALUES (1, 1, '1999-01-01'), (2, 2, '1999-01-02'), (3, 3, NULL)")
    drop = "DROP INDEX doomed" + " ON unmanaged" * (connection.vendor == "mysql")
    with after_each_batch(once(lambda: sql(drop))):
        assert prune_root(policy(m.Unmanaged, batch_size=1)).done
    assert left(m.Unmanaged) == [3]
