import pytest
import time_machine

from tests.core.conftest import impatient, other  # noqa: F401
from tests.core.helpers import sql
from tests.partitions.helpers import NOW, tables


@pytest.fixture(autouse=True)
def _empty_database(transactional_db):
    with time_machine.travel(NOW, tick=False):
        yield
    sql('DROP SCHEMA IF EXISTS "My Schema" CASCADE', "DROP TABLE IF EXISTS reading CASCADE")
    for name in tables():
        sql(f'DROP TABLE IF EXISTS "{name}" CASCADE')
