"""A foreign key that a migration adds while partitions are being pruned."""

import pytest

from django_retention import PruneError
from tests.core.helpers import after_each_batch, once, sql
from tests.partitions.helpers import COLUMNS, daily, days_left, hold, run


@pytest.mark.parametrize("referred", ["reading", "d39"])
@pytest.mark.parametrize("way", ["drops", "held rows", "rows strategy"])
def test_no_row_that_it_refers_to_goes(referred, way):
    daily({40: 2, 39: 3}, columns=f"{COLUMNS}, PRIMARY KEY (n, at)")
    if way == "held rows":
        hold(tenant=7)
    migrate = once(
        lambda: sql(
            "CREATE TABLE note (n int, at timestamptz, "
            f"FOREIGN KEY (n, at) REFERENCES {referred} ON DELETE CASCADE)",
            "INSERT INTO note SELECT n, at FROM d39",
        )
    )
    options = {"strategy": "rows" if way == "rows strategy" else "partitions", "batch_size": 2}
    with after_each_batch(migrate), pytest.raises(PruneError, match=r"from note .* was added"):
        run(options=options)
    assert (days_left(), sql("SELECT count(*) FROM note")) == ({39: 3}, [(3,)])
