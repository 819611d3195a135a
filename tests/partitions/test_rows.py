"""The `rows` strategy on partitioned tables, where a ctid is the same in every partition."""

import pytest

from tests.core.helpers import after_each_batch, sql
from tests.partitions.helpers import (
    COLUMNS,
    daily,
    days_left,
    foretold,
    outcome,
    partition,
    put,
    run,
    tables,
)

ROWS = {"strategy": "rows", "batch_size": 3}


@pytest.mark.parametrize("create_index", [True, False])
@pytest.mark.parametrize("key", ["", ", PRIMARY KEY (n, at)"], ids=["no key", "key"])
def test_only_expired_rows_go_and_no_partition(key, create_index):
    daily({40: 5, 30: 5, 1: 9}, with_default=True, columns=COLUMNS + key)
    put(30, 2, hour=13), put(60)
    options = {**ROWS, "create_index": create_index}
    assert outcome(foretold(options=options, max_rows=4)) == (4, "max_rows")
    with after_each_batch() as sizes:
        assert outcome(run(options=options)) == (7, None)
    assert max(sizes) == 3
    assert (days_left(), tables()) == ({30: 2, 1: 9}, {"d40", "d30", "d1", "rest"})


def test_each_partition_is_indexed_once_and_later_ones_too():
    indexed = "SELECT tablename FROM pg_indexes WHERE indexname LIKE 'retention%' ORDER BY 1"
    daily({40: 1, 1: 1})
    sql("CREATE INDEX theirs ON d1 (at)")
    assert run(options=ROWS).notices == ()
    partition("later", 0, -9, by="LIST (tenant)")
    sql("CREATE TABLE later0 PARTITION OF later DEFAULT")
    assert run(options=ROWS).notices == ()
    assert sql(indexed) == [("d40",), ("later0",)]
