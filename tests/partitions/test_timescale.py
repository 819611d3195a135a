import pytest
from django.core.exceptions import ImproperlyConfigured

from django_retention import PruneError
from tests.core.helpers import after_each_batch, before_statement, sql
from tests.partitions.helpers import COLUMNS, days_left, foretold, hold, midnight, outcome, put, run

pytestmark = pytest.mark.databases("timescale")

KEYS = pytest.mark.parametrize("key", ["", ", PRIMARY KEY (n, at)"], ids=["no key", "key"])
CHUNK_TABLES = """
SELECT count(*) FROM pg_tables
WHERE schemaname = '_timescaledb_internal' AND tablename ~ 'chunk(_compressed)?$'
"""


def hypertable(
    rows_by_day, columns=COLUMNS, by="by_range('at', interval '1 day')", indexed=True, space=None
):
    sql(
        "CREATE EXTENSION IF NOT EXISTS timescaledb",
        f"CREATE TABLE reading ({columns})",
        f"SELECT create_hypertable('reading', {by}, create_default_indexes => {indexed})",
    )
    if space:
        sql(f"SELECT add_dimension('reading', {space})")
    for day, rows in rows_by_day.items():
        put(day, rows)


def chunks():
    """Those on disk, compressed ones too."""
    return sql(CHUNK_TABLES)[0][0]


def test_chunks_go_whole_and_the_cutoff_rounds_down():
    hypertable({31: 2, 33: 5, 30: 3, 1: 4})
    with after_each_batch() as sizes:
        result = foretold()
    assert (sizes, result.done, result.cutoff) == ([5, 2], True, midnight(30))
    assert (days_left(), chunks()) == ({30: 3, 1: 4}, 2)
    assert sql("SELECT count(*) FROM show_chunks('reading')") == [(2,)]


@pytest.mark.parametrize(
    ("columns", "by", "options"),
    [
        (COLUMNS.replace("timestamptz", "timestamp"), "by_range('at', interval '1 day')", {}),
        (COLUMNS, "by_range('day', interval '1 day')", {"anchor": "day"}),
        (COLUMNS, "by_range('epoch', 86400)", {"anchor": "epoch", "epoch": "s"}),
    ],
    ids=["timestamp", "date", "integer"],
)
def test_key_types(columns, by, options):
    hypertable({32: 2, 31: 5, 30: 3}, columns, by)
    assert outcome(foretold(options=options, max_rows=4)) == (4, "max_rows")
    result = foretold(options=options)
    assert (outcome(result), result.cutoff, chunks()) == ((3, None), midnight(30), 1)


def test_space_partitions():
    hypertable({}, space="by_hash('tenant', 4)")
    for tenant in range(8):
        put(40, tenant=tenant), put(30, tenant=tenant)
    hold(tenant=3)
    result = foretold()
    assert (outcome(result), result.skipped, days_left()) == ((7, None), 1, {40: 1, 30: 8})


@KEYS
def test_bounds(key):
    hypertable({33: 3, 32: 3, 31: 9, 1: 9}, COLUMNS + key)
    assert outcome(foretold(max_rows=5)) == (3, "max_rows")
    assert outcome(foretold(max_rows=5)) == (5, "max_rows")
    assert outcome(foretold(max_batches=1)) == (7, None)
    assert (days_left(), chunks()) == ({1: 9}, 1)


def test_rows_that_arrive_never_push_a_call_past_max_rows(other):
    hypertable({40: 2})
    with before_statement("LOCK TABLE", lambda: other.run(lambda: put(40, 6))):
        assert outcome(run(max_rows=5)) == (5, "max_rows")
    assert days_left() == {40: 3}


@pytest.mark.parametrize("late", [False, True])
def test_a_long_reader(other, impatient, late):
    hypertable({40: 2, 1: 1})
    with before_statement(
        "LOCK TABLE" if late else "clock_timestamp", lambda: other.begin(days_left)
    ):
        assert outcome(run()) == (0, "locked")
    other.commit()
    assert outcome(run()) == (2, None)


def test_a_foreign_key_from_the_hypertable():
    sql("CREATE TABLE tenant (id int PRIMARY KEY)", "INSERT INTO tenant VALUES (0)")
    hypertable({40: 2, 1: 1}, f"{COLUMNS} REFERENCES tenant")
    assert (outcome(foretold()), chunks()) == ((2, None), 1)


def test_a_foreign_key_to_the_hypertable_is_refused_and_rows_honour_it():
    hypertable({40: 2}, f"{COLUMNS}, PRIMARY KEY (n, at)")
    sql(
        "CREATE TABLE note (n int, at timestamptz, FOREIGN KEY (n, at) REFERENCES reading)",
        "INSERT INTO note SELECT n, at FROM reading LIMIT 1",
    )
    with pytest.raises(ImproperlyConfigured, match="table:note"):
        run()
    result = foretold(options={"strategy": "rows"})
    assert (outcome(result), result.skipped) == ((1, None), 1)


def test_another_anchor_is_refused():
    hypertable({40: 2})
    with pytest.raises(ImproperlyConfigured, match="not partitioned by ranges of `day`"):
        run(options={"anchor": "day"})


@KEYS
@pytest.mark.parametrize("indexed", [True, False])
def test_the_rows_strategy(key, indexed):
    hypertable({40: 5, 30: 5, 1: 9}, COLUMNS + key, indexed=indexed)
    result = foretold(options={"strategy": "rows", "batch_size": 3})
    assert (outcome(result), result.notices) == ((10, None), ())
    assert (days_left(), chunks()) == ({1: 9}, 3)
    built = sql("SELECT count(*) FROM pg_indexes WHERE indexname LIKE 'retention%'")
    assert built == [(0 if indexed else 3,)]


def compress():
    sql(
        "ALTER TABLE reading SET (timescaledb.compress, timescaledb.compress_segmentby = 'tenant')",
        "SELECT compress_chunk(chunk) FROM show_chunks('reading') chunk",
    )


def test_compressed_chunks_are_counted_and_leave_nothing():
    hypertable({40: 2000, 1: 3})
    compress()
    put(40)
    assert chunks() == 4
    assert (outcome(foretold()), days_left(), chunks()) == ((2001, None), {1: 3}, 2)


@pytest.mark.parametrize("strategy", ["partitions", "rows"])
def test_a_compressed_chunk_with_a_primary_key_is_drained(strategy):
    hypertable({40: 20, 1: 3}, f"{COLUMNS}, PRIMARY KEY (n, at)")
    compress()
    options = {"strategy": strategy, "batch_size": 3}
    assert outcome(foretold(options=options, max_rows=8)) == (8, "max_rows")
    assert days_left() == {40: 12, 1: 3}


@pytest.mark.parametrize("held", [False, True])
def test_compressed_rows_that_cannot_be_named_or_locked_stay_with_an_error(held):
    hypertable({40: 20}, COLUMNS + ", PRIMARY KEY (n, at)" * held)
    compress()
    if held:
        hold(tenant=7)
    with pytest.raises(PruneError, match="decompress_chunk"):
        run(max_rows=8)
    assert days_left() == {40: 20}
    sql("SELECT decompress_chunk(chunk) FROM show_chunks('reading') chunk")
    assert outcome(run(max_rows=8)) == (8, "max_rows")


def test_a_continuous_aggregate_keeps_what_it_has():
    hypertable({40: 2, 1: 1})
    sql(
        "CREATE MATERIALIZED VIEW totals WITH (timescaledb.continuous) AS "
        "SELECT time_bucket('1 day', at), count(*) FROM reading GROUP BY 1"
    )
    try:
        assert outcome(foretold()) == (2, None)
        assert sql("SELECT sum(count) FROM totals") == [(3,)]
    finally:
        sql("DROP MATERIALIZED VIEW totals")


@pytest.fixture
def refreshed():
    def create(start_offset, bucket="'1 day', at"):
        sql(
            "CREATE MATERIALIZED VIEW totals WITH (timescaledb.continuous) AS "
            f"SELECT time_bucket({bucket}), count(*) FROM reading GROUP BY 1"
        )
        return sql(
            f"SELECT add_continuous_aggregate_policy('totals', {start_offset}, NULL, "
            "interval '1 day', initial_start => now() + interval '1 day')"
        )[0][0]

    yield create
    sql("DROP MATERIALIZED VIEW IF EXISTS totals")


@pytest.mark.parametrize("strategy", ["partitions", "rows"])
@pytest.mark.parametrize("start_offset", ["NULL", "interval '31 days'", "interval '1 year'"])
def test_a_refresh_window_that_reaches_past_the_age_is_refused(refreshed, start_offset, strategy):
    hypertable({40: 2, 1: 1})
    refreshed(start_offset)
    for dry_run in (True, False):
        with pytest.raises(
            ImproperlyConfigured, match=r"(?s)aggregate totals .* start_offset of 30d"
        ):
            run(options={"strategy": strategy}, dry_run=dry_run)
    assert days_left() == {40: 2, 1: 1}


def test_totals_outside_the_refresh_window_outlive_their_rows(refreshed):
    hypertable({40: 2, 1: 1})
    job = refreshed("interval '30 days'")
    assert outcome(foretold()) == (2, None)
    sql(f"CALL run_job({job})")
    assert sql("SELECT sum(count) FROM totals") == [(3,)]


def test_a_refresh_window_in_the_units_of_an_integer_time(refreshed):
    hypertable({40: 2, 1: 1}, by="by_range('epoch', 86400)")
    sql(
        "CREATE OR REPLACE FUNCTION seconds() RETURNS bigint STABLE LANGUAGE sql "
        "AS 'SELECT extract(epoch FROM now())::bigint'",
        "SELECT set_integer_now_func('reading', 'seconds')",
    )
    refreshed(31 * 86400, "86400, epoch")
    options = {"anchor": "epoch", "epoch": "s"}
    with pytest.raises(ImproperlyConfigured, match="aggregate totals"):
        run(options=options)
    assert outcome(run(options=options | {"max_age": "31d"})) == (2, None)
