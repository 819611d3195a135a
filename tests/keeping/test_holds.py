"""A hold keeps its rows as they are, with all that belongs to them, under every name."""

import pytest
from django.core.exceptions import ValidationError
from django.db import connection, models

from django_retention import PruneError, prune
from django_retention.holds import guards
from django_retention.models import Hold
from tests.core.helpers import ago, fill, labels, left, policy, prune_root, sql, store_unchecked
from tests.keeping.helpers import JOBS, ORDERS, hold, sql_only, together
from tests.testapp import models as m

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.mark.parametrize("dry_run", [False, True])
def test_what_cascades_from_a_held_row_stays_under_its_own_policy_at_any_depth(dry_run):
    root = m.Order.objects.create(n=0, at=ago(1))
    child = m.Order.objects.create(n=1, at=ago(1), replaces=root)
    m.Order.objects.create(n=2, at=ago(90), replaces=child)
    m.Order.objects.create(n=3, at=ago(90), replaces=m.Order.objects.create(n=4, at=ago(1)))
    hold(m.Order, n=0)
    result = prune_root(ORDERS, dry_run=dry_run)
    assert (result.deleted, result.skipped) == (1, 1)
    assert left(m.Order) == ([0, 1, 2, 3, 4] if dry_run else [0, 1, 2, 4])


def test_a_held_row_keeps_its_many_to_many_links():
    orders, tags = fill(m.Order, 2), [m.Tag.objects.create(n=n) for n in range(2)]
    for order, tag in zip(orders, tags, strict=True):
        order.tags.add(tag)
    hold(m.Tag, n=1)
    assert prune_root(ORDERS).skipped == 1
    assert [each.n for each in tags[1].order_set.all()] == left(m.Order) == [1]


def test_a_held_rows_foreign_key_is_not_nulled():
    for order in fill(m.Order, 2):
        m.Mention.objects.create(n=order.n, nulled=order)
    hold(m.Mention, n=1)
    assert prune_root(ORDERS).skipped == 1
    assert {each.n: each.nulled and each.nulled.n for each in m.Mention.objects.all()} == {
        0: None,
        1: 1,
    }


@sql_only
def test_nor_is_that_of_a_row_that_belongs_to_a_held_one():
    old = m.Order.objects.create(n=0, at=ago(90))
    held = m.Order.objects.create(n=1, at=ago(1))
    m.Order.objects.create(n=2, replaces=held, favourite=m.Item.objects.create(order=old))
    hold(m.Order, n=1)
    assert prune_root(ORDERS).skipped == 1
    assert m.Order.objects.get(n=2).favourite is not None


@sql_only
def test_generic_children_of_a_held_row_stay():
    items = [m.Item.objects.create(n=n, order=m.Order.objects.create(n=n)) for n in range(2)]
    for item in items:
        item.remarks.create(n=item.n)
    m.Remark.objects.update(n=models.F("n") + 10**9)  # a time, for their policy
    hold(m.Order, n=1)
    prune(retention=policy(m.Remark, anchor="n", epoch="s"))
    assert left(m.Remark) == [10**9 + 1]


@sql_only
def test_a_cascade_that_only_the_database_knows_carries_a_hold(model_for, raw_table, timestamp):
    key = "FOREIGN KEY (upload) REFERENCES testapp_upload (id) ON DELETE CASCADE"
    raw_table("chunk", f"id bigint PRIMARY KEY, n integer, at {timestamp}, upload bigint, {key}")
    chunk = model_for("Chunk", "chunk", upload=models.BigIntegerField())
    for upload in fill(m.Upload, young=2):
        chunk.objects.create(id=upload.n + 1, n=upload.n, at=ago(90), upload=upload.pk)
    hold(m.Upload, n=1)
    prune(retention=policy(chunk))
    assert left(chunk) == [1]


@pytest.mark.databases("sqlite", "mysql")
def test_under_a_collation_that_ignores_case(model_for, raw_table, timestamp, server):
    text = "varchar(9) COLLATE NOCASE" if server.vendor == "sqlite" else "varchar(9)"
    raw_table("folder", f"code {text} PRIMARY KEY, n integer, at {timestamp}")
    raw_table("sheet", f"id bigint PRIMARY KEY, n integer, at {timestamp}, folder_id {text}")
    folder = model_for("Folder", "folder", code=models.CharField(primary_key=True, max_length=9))
    sheet = model_for("Sheet", "sheet", folder=models.ForeignKey(folder, models.CASCADE))
    folder.objects.bulk_create([folder(code="a", n=0), folder(code="b", n=1)])
    for n, code in enumerate(["a", "A", "B", "gone"]):
        sheet.objects.create(id=n + 1, n=n, at=ago(90), folder_id=code)
    hold(folder, n=0)
    prune(retention=policy(sheet))
    assert left(sheet) == [0, 1]


def test_another_model_of_the_table_carries_a_hold_to_the_children(model_for):
    twin = model_for("Twin", m.Order._meta.db_table)
    for order in fill(m.Order, young=2):
        m.Order.objects.create(n=order.n + 10, at=ago(90), replaces=order)
    hold(twin, n=1)
    prune(retention=ORDERS)
    assert left(m.Order) == [0, 1, 11]


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize(("held", "pruned"), [(0, 1), (1, 0), (2, 0)])
def test_a_partition_its_parent_and_a_qualified_name_are_one_table(
    model_for, raw_table, held, pruned
):
    raw_table("whole", "id bigint, n integer, at timestamptz", "PARTITION BY RANGE (at)")
    sql("CREATE TABLE part PARTITION OF whole DEFAULT")
    names = {"Whole": "whole", "Part": "part", "Spelt": '"public"."whole"'}
    tables = [model_for(*each) for each in names.items()]
    tables[0].objects.bulk_create(tables[0](id=n + 1, n=n, at=ago(90)) for n in range(2))
    hold(tables[held], n=1)
    prune(retention=policy(tables[pruned]))
    assert left(tables[0]) == [1]


@sql_only
def test_a_hold_on_a_view_is_refused_and_an_older_one_stops_pruning(model_for):
    fill(m.Event, 1)
    view = model_for("Recent", "recent")
    sql("CREATE VIEW recent AS SELECT id, n, at FROM testapp_event")
    try:
        with pytest.raises(ValidationError, match="model of the table behind it"):
            hold(view, n=0)
        store_unchecked([Hold(model="testapp.Recent", match={"n": 0}, table="recent")])
        with pytest.raises(PruneError, match="Recent is a view"):
            prune(retention=policy(m.Event))
    finally:
        sql("DROP VIEW recent")
    assert left(m.Event) == [0]


def test_the_parent_of_rows_under_a_ttl_index_cannot_be_held(settings):
    settings.RETENTION = policy(m.Line, anchor="n", epoch="s", strategy="ttl")
    with pytest.raises(ValidationError, match=r"testapp\.Line is under a TTL index"):
        hold(m.Job, n=1)


@pytest.mark.databases("sqlite")
def test_a_hold_on_the_parent_does_not_make_its_policy_read_the_children():
    for job in fill(m.Job, 2):
        m.Line.objects.create(step=m.Step.objects.create(job=job))
    hold(m.Job, n=1)
    statements = []

    def note(execute, statement, *args):
        statements.append(statement)
        return execute(statement, *args)

    with connection.execute_wrapper(note):
        assert prune_root(JOBS).deleted == 1
    assert not [each for each in statements if each.startswith('SELECT +"testapp_line"')]


@pytest.mark.databases("sqlite")
def test_each_hold_is_compiled_once_and_only_if_a_policy_can_reach_it(monkeypatch):
    compiled, compile_ = [], guards.condition_of
    monkeypatch.setattr(
        guards, "condition_of", lambda *args: compiled.append(args[0]) or compile_(*args)
    )
    for model in (m.Event, m.Job):
        Hold.objects.bulk_create(Hold(model=model._meta.label, match={"n": n}) for n in range(50))
    steps = policy(m.Step, anchor="n", epoch="s", cascade=labels(m.Line))
    prune(retention=together(JOBS, steps, policy(m.Indexed)))
    assert compiled == [m.Job] * 50
