"""Galera applies an index build to all nodes at once, and holds up every write meanwhile."""

import pytest
from django.db import connections

from tests.core.helpers import policy, prune_root
from tests.core.test_replicas import other_alias_on
from tests.servers.mysql import galera
from tests.testapp.models import Unmanaged


@pytest.mark.databases("mariadb")
@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_the_index_is_left_to_the_user_and_the_rows_still_go():
    with galera() as cluster, other_alias_on(cluster):
        cluster.create_database("shop")
        connections["other"].settings_dict["NAME"] = "shop"
        with cluster.connect("shop") as client, client.cursor() as cursor:
            cursor.execute("CREATE TABLE unmanaged (id int PRIMARY KEY, n int, at datetime)")
            cursor.execute("INSERT INTO unmanaged VALUES (1, 1, '1999-01-01'), (2, 2, NULL)")
            retention = policy(Unmanaged, database="other")
            result = prune_root(retention)
            assert (result.deleted, result.done) == (1, True)
            assert cursor.execute("SHOW INDEX FROM unmanaged") == 1
            (notice,) = result.notices
            assert "Galera" in notice
            cursor.execute(notice.partition("run: ")[2])
            assert prune_root(retention).notices == ()
