import pytest

from tests.core.helpers import sql
from tests.partitions.helpers import (
    COLUMNS,
    NOW,
    days_left,
    foretold,
    midnight,
    outcome,
    put,
    table,
    tables,
)

pytestmark = pytest.mark.databases("postgresql15")

CHILDREN = "SELECT count(*) FROM pg_inherits WHERE inhparent = 'reading'::regclass"


@pytest.fixture(autouse=True)
def _partman(_empty_database):
    sql("CREATE SCHEMA partman", "CREATE EXTENSION pg_partman SCHEMA partman")
    table(columns=COLUMNS.replace("timestamptz", "timestamptz NOT NULL"))
    yield
    sql("DROP SCHEMA partman CASCADE")


def manage(interval, since):
    sql(
        f"SELECT partman.create_parent('public.reading', 'at', 'native', '{interval}', "
        f"p_start_partition => '{since}', p_premake => 1)"
    )


def test_managed_partitions_and_their_default():
    manage("monthly", midnight(90))
    for day in (400, 80, 80, 40, 2):
        put(day)
    (before,) = sql(CHILDREN)[0]
    result = foretold()
    assert (outcome(result), days_left()) == ((3, None), {40: 1, 2: 1})
    assert result.cutoff == NOW.replace(month=5, day=1, hour=0)
    assert sql(CHILDREN) == [(before - 1,)]
    sql("SELECT partman.run_maintenance()")


def test_maintenance_survives_the_loss_of_a_sub_partitioned_year():
    manage("yearly", midnight(300))
    sql(
        "SELECT partman.create_sub_parent('public.reading', 'at', 'native', 'monthly', "
        "p_native_check => 'yes', p_premake => 12)"
    )
    put(300), put(170)
    assert (outcome(foretold()), days_left()) == ((2, None), {})
    assert sql("SELECT to_regclass('reading_p2023')") == [(None,)]
    assert not sql("SELECT 1 FROM partman.part_config WHERE to_regclass(parent_table) IS NULL")
    sql("SELECT partman.run_maintenance()")


def test_the_last_partition_of_a_set_is_emptied_and_stays():
    manage("monthly", midnight(90))
    for (name,) in sql("SELECT partition_tablename FROM partman.show_partitions('public.reading')")[
        2:
    ]:
        sql(f"DROP TABLE {name}")
    put(80), put(40, 2)
    assert (outcome(foretold(options={"max_age": "1d"})), days_left()) == ((3, None), {})
    assert tables() == {"reading_p2024_05", "reading_default"}
    sql("SELECT partman.run_maintenance()")
