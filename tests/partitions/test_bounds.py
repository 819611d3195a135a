import pytest

from tests.core.helpers import after_each_batch, before_statement, sql
from tests.partitions.helpers import (
    COLUMNS,
    comment,
    daily,
    days_left,
    foretold,
    outcome,
    put,
    run,
    tables,
)


def test_one_partition_is_one_batch():
    daily({33: 5, 32: 5, 31: 5})
    assert outcome(foretold(max_batches=0)) == (0, "max_batches")
    assert outcome(foretold(max_batches=2)) == (10, "max_batches")
    assert outcome(foretold(max_batches=1)) == (5, None)


def test_a_partition_that_fits_the_next_call_waits_for_it():
    daily({33: 4, 32: 5, 31: 2})
    assert outcome(foretold(max_rows=7)) == (4, "max_rows")
    assert days_left() == {32: 5, 31: 2}
    assert outcome(foretold(max_rows=7)) == (7, None)
    assert tables() == set()


@pytest.mark.parametrize("key", ["", ", PRIMARY KEY (n, at)"], ids=["no key", "key"])
def test_a_partition_larger_than_the_bound_is_drained(key):
    daily({33: 2, 32: 20, 31: 1, 30: 9, 1: 30}, with_default=True, columns=COLUMNS + key)
    put(50)
    options = {"batch_size": 3}
    assert outcome(foretold(options=options, max_rows=8)) == (8, "max_rows")
    assert days_left() == {50: 1, 32: 14, 31: 1, 30: 9, 1: 30}
    with after_each_batch() as sizes:
        assert outcome(run(options=options, max_rows=8)) == (8, "max_rows")
    assert sizes == [3, 3, 2]
    assert outcome(foretold(options=options, max_rows=8)) == (8, None)
    assert (tables(), days_left()) == ({"d30", "d1", "rest"}, {30: 9, 1: 30})


@pytest.mark.parametrize("with_default", [False, True])
def test_rows_that_arrive_before_the_detach_are_counted(other, with_default):
    daily({40: 2}, with_default=with_default)
    with before_statement("LOCK TABLE ONLY", lambda: other.run(lambda: put(40, 3))):
        assert outcome(run(max_rows=10)) == (5, None)


@pytest.mark.parametrize("with_default", [False, True])
def test_rows_that_arrive_never_push_a_call_past_max_rows(other, with_default):
    daily({40: 2}, with_default=with_default)
    sql("COMMENT ON TABLE d40 IS 'it''s 100%% mine'")
    before = comment("d40")
    with before_statement("LOCK TABLE ONLY", lambda: other.run(lambda: put(40, 6))):
        assert outcome(run(max_rows=5)) == (5, "max_rows")
    assert (days_left(), comment("d40")) == ({40: 3}, before)
    assert outcome(run(max_rows=5)) == (3, None)


def test_a_row_that_is_made_young_before_the_detach_stays(other):
    daily({40: 3, 1: 0})
    refresh = "UPDATE reading SET at = at + interval '39 days', day = day + 39 WHERE n = 1"
    with before_statement("LOCK TABLE ONLY", lambda: other.run(lambda: sql(refresh))):
        assert outcome(run()) == (2, None)
    assert days_left() == {1: 1}
