"""What we read from archives and from the catalogue: a value or a clear error, and nothing else.

Durations, windows and settings get the same in the core suite.
"""

import gzip
import json
from datetime import UTC, datetime, timedelta
from io import StringIO
from itertools import pairwise
from random import Random

import pytest
from django.core.management import CommandError, call_command
from hypothesis import HealthCheck, example, given, seed
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from django_retention import prune
from tests.core.helpers import ago, sql
from tests.faults import child
from tests.faults import workloads as w
from tests.faults.campaign import SEED, times
from tests.faults.tables.models import Case, Mark, Note, Slice

pytestmark = pytest.mark.django_db(transaction=True)
WHOLE_UNIT = [1, 2, 4]
sharing_fixtures = hypothesis_settings(
    max_examples=times(15, 200),
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


@pytest.fixture
def restore(settings, tmp_path):
    """Restores an archived unit, after `damage` to its lines, and counts what came back."""
    settings.STORAGES = child.storages(tmp_path)
    workload = w.ArchivedUnits(Random(SEED), tmp_path)
    workload.add([ago(90)])
    prune(**workload.arguments)
    (path,) = tmp_path.glob("cold/*/*/*.jsonl.gz")
    lines = gzip.decompress(path.read_bytes())

    def restore(damage):
        for model in (Mark, Note, Case):
            model.objects.all()._raw_delete("default")  # unread: MongoDB takes any edited value
        path.write_bytes(damage(lines))
        output = {"stdout": StringIO(), "stderr": StringIO()}
        try:
            call_command("restore_retention", "tables.Case", archive="cold", **output)
        except CommandError:
            assert output["stderr"].getvalue(), "It failed, and gave no cause."
        return [model.objects.count() for model in (Case, Note, Mark)]

    assert restore(gzip.compress) == WHOLE_UNIT
    return restore


@seed(SEED)
@sharing_fixtures
@given(st.booleans(), st.integers(0, 600), st.integers(0, 20), st.binary(max_size=8))
@example(False, 0, 0, b"[" * 100_000)
def test_an_archive_with_damaged_bytes(restore, zipped, start, length, junk):
    def damage(lines):
        whole = gzip.compress(lines) if zipped else lines
        cut = start % len(whole)
        return whole[:cut] + junk + whole[cut + length :]

    restored = restore(damage)
    # Only a checksum can show every change.
    assert not zipped or restored in (WHOLE_UNIT, [0, 0, 0])


@seed(SEED)
@sharing_fixtures
@given(st.integers(0, 6), st.sampled_from(["table", "unit", "row", "id", "n", "at"]), values)
def test_an_archive_with_an_edited_value(restore, number, name, value):
    def damage(lines):
        records = [json.loads(line) for line in lines.splitlines()]
        record = records[number]
        (record if name in record else record["row"])[name] = value
        return "\n".join(map(json.dumps, records)).encode()

    restore(damage)


@pytest.mark.databases("postgresql")
@seed(SEED)
@sharing_fixtures
@given(
    st.sets(
        st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=st.just(UTC)), max_size=3
    ),
    st.sets(st.integers(-48, 48), max_size=3),
    st.sampled_from(["MINVALUE", "'-infinity'", "'0044-03-15 BC'"]),
    st.sampled_from(["MAXVALUE", "'infinity'", "'20000-01-01'"]),
)
def test_any_partition_bounds(far, hours_from_cutoff, first, last):
    cutoff = ago(30)
    near = {cutoff + timedelta(hours=hours, minutes=30) for hours in hours_from_cutoff}
    moments = sorted(far | near)
    sql("CREATE TABLE slice (id bigserial, n int, at timestamptz) PARTITION BY RANGE (at)")
    try:
        bounds = [first, *(f"'{moment}'" for moment in moments), last]
        for n, (lower, upper) in enumerate(pairwise(bounds)):
            sql(f"CREATE TABLE s{n} PARTITION OF slice FOR VALUES FROM ({lower}) TO ({upper})")
        Slice.objects.bulk_create(Slice(n=n, at=moment) for n, moment in enumerate(moments))
        policy = {"max_age": "30d", "anchor": "at", "strategy": "partitions"}
        (result,) = prune(retention={"tables": {"Slice": policy}})
        gone = sum(upper < cutoff for upper in moments[1:])
        assert (result.done, result.deleted) == (True, gone)
        assert sorted(w.numbers(Slice)) == list(range(gone, len(moments)))
    finally:
        sql("DROP TABLE slice")
