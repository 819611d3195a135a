import django
import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db.models import Exists, OuterRef, Q

from django_retention import Companion, prune, register
from django_retention.rows import collector
from tests.core.helpers import (
    after_each_batch,
    ago,
    counts,
    fill,
    labels,
    left,
    policy,
    prune_root,
    sql,
)
from tests.testapp import models as m

pytestmark = pytest.mark.django_db(transaction=True)

ORDER_CASCADE = labels(m.Order, m.Item, m.Parcel, m.Packing, m.Refund, m.Remark)


def jobs(old, young=0, steps=2, lines=2):
    """Each job's steps and lines carry its number."""
    rows = fill(m.Job, old, young)
    m.Step.objects.bulk_create(m.Step(job=job, n=job.n) for job in rows for _ in range(steps))
    more = (m.Line(step=step, n=step.n) for step in m.Step.objects.all() for _ in range(lines))
    m.Line.objects.bulk_create(more)
    return rows


def job_policy(**options):
    return policy(m.Job, cascade=labels(m.Step, m.Line), **options)


def test_bounds_count_parents_and_children_come_first():
    jobs(5, 1)
    with after_each_batch() as sizes:
        results = prune(retention=job_policy(batch_size=2), max_rows=3)
    assert list(counts(results).items()) == [("line", 12), ("step", 6), ("job", 3)]
    assert {(result.done, result.reason) for result in results} == {(False, "max_rows")}
    assert sizes == [2, 1]
    assert left(m.Line) == [3] * 4 + [4] * 4 + [5] * 4


def test_an_undeclared_cascade_is_refused_with_the_list_to_paste():
    jobs(1)
    with pytest.raises(ImproperlyConfigured) as refusal:
        prune(retention=policy(m.Job, cascade=["testapp.step"]))
    assert '"cascade": ["testapp.Line", "testapp.Step"]' in str(refusal.value)
    assert left(m.Job) == [0]


def test_a_model_that_cascades_to_itself_must_say_so():
    with pytest.raises(ImproperlyConfigured, match=r'"cascade": \["testapp.Node"\]'):
        prune(retention=policy(m.Node))


def test_a_handler_of_the_projects_own_is_refused():
    with pytest.raises(ImproperlyConfigured, match="own_handler"):
        prune(retention=policy(m.Oddity, cascade=labels(m.Oddity)))


def test_protected_units_stay_whole_and_never_stall_a_call():
    rows = jobs(1205, steps=1, lines=1)
    m.Invoice.objects.bulk_create(m.Invoice(job=job) for job in rows[:1200])
    m.Invoice.objects.create(step=m.Step.objects.get(n=1201))
    calls = [prune_root(job_policy(batch_size=2), max_batches=1) for _ in range(2)]
    assert [(call.deleted, call.done) for call in calls] == [(2, False), (2, True)]
    assert calls[-1].skipped == 1201
    assert left(m.Job) == left(m.Step) == left(m.Line) == [*range(1200), 1201]


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_referring_table_goes_before_the_one_it_protects(dry_run):
    first, second = jobs(2)
    m.Invoice.objects.create(job=first, at=ago(90))
    m.Invoice.objects.create(job=second, at=ago(1))
    retention = {"testapp": job_policy()["testapp"] | policy(m.Invoice)["testapp"]}
    results = prune(retention=retention, dry_run=dry_run)
    assert list(counts(results).items()) == [("invoice", 1), ("line", 4), ("step", 2), ("job", 1)]
    assert (results[-1].skipped, results[-1].done) == (1, True)


@pytest.mark.parametrize("dry_run", [False, True])
def test_rows_freed_by_the_call_itself_go_in_that_call(dry_run):
    previous = None
    for n in range(5):
        previous = m.Link.objects.create(n=n, at=ago(90 - n), previous=previous)
    result = prune_root(policy(m.Link), dry_run=dry_run)
    assert (result.deleted, result.skipped, result.done) == (5, 0, True)


def test_batches_shrink_for_large_units_and_a_huge_one_goes_whole(monkeypatch):
    monkeypatch.setattr(collector, "MOST_DESCENDANTS", 30)
    jobs(20)
    m.Line.objects.bulk_create(m.Line(step=m.Step.objects.first()) for _ in range(100))
    with after_each_batch() as sizes:
        results = prune(retention=job_policy())
    assert counts(results) == {"line": 180, "step": 40, "job": 20}
    assert sizes[0] == 1
    assert 1 < max(sizes) <= 5


def test_set_default_and_set():
    m.Account.objects.create(pk=9001, n=-1)
    old = m.Account.objects.create(pk=9002, n=1, at=ago(90))
    m.Entry.objects.create(defaulted=old, fixed=old, computed=old)
    assert counts(prune(retention=policy(m.Account), dry_run=True)) == {"account": 1}
    assert left(m.Account) == [-1, 1]
    assert counts(prune(retention=policy(m.Account))) == {"account": 1}
    entry = m.Entry.objects.get()
    assert (entry.defaulted.n, entry.fixed.n, entry.computed.n) == (-1, -1, -2)


def test_do_nothing_with_a_constraint_protects():
    accounts = fill(m.Account, 3)
    m.Entry.objects.create(defaulted=None, constrained=accounts[1])
    result = prune_root(policy(m.Account))
    assert (result.deleted, result.skipped, result.done, left(m.Account)) == (2, 1, True, [1])


def test_a_delete_that_the_database_forbids_skips_that_unit_alone():
    m.Account.objects.bulk_create(m.Account(pk=9000 + n, n=n, at=ago(90 - n)) for n in range(1, 9))
    m.Entry.objects.create(defaulted_id=9001)  # its default is the very row that is going
    result = prune_root(policy(m.Account))
    assert (result.deleted, result.skipped, result.done, left(m.Account)) == (7, 1, True, [1])


def test_a_cycle_between_tables():
    old, young, apart = (m.Hen.objects.create(n=n, at=ago(age)) for n, age in enumerate([90, 1, 1]))
    m.Hen.objects.filter(pk=young.pk).update(laid_by=m.Egg.objects.create(hen=old))
    m.Hen.objects.filter(pk=old.pk).update(laid_by=m.Egg.objects.create(hen=young))
    m.Egg.objects.create(hen=apart, n=2)
    results = prune(retention=policy(m.Hen, cascade=labels(m.Hen, m.Egg)))
    assert (counts(results), left(m.Hen), left(m.Egg)) == ({"egg": 2, "hen": 2}, [2], [2])


def test_a_deep_tree_whose_links_cannot_be_null():
    m.Node.objects.create(pk=1, n=1, parent_id=1)
    ages = {2: ago(90), 20: ago(100)}
    for n in range(2, 40):
        m.Node.objects.create(pk=n, n=n, parent_id=n - 1, at=ages.get(n))
    retention = policy(m.Node, cascade=labels(m.Node))
    assert prune_root(retention, dry_run=True, max_batches=9).deleted == 38
    assert (prune_root(retention).deleted, left(m.Node)) == (38, [1])


def test_inheritance_from_the_subclass_leaves_other_rows():
    m.Order.objects.create(n=0, at=ago(90))
    m.RushOrder.objects.create(n=1, at=ago(90))
    m.RushOrder.objects.create(n=2, at=ago(1))
    results = prune(retention=policy(m.RushOrder, cascade=ORDER_CASCADE))
    assert (results[-1].table, results[-1].deleted) == ("testapp_rushorder", 1)
    assert (counts(results)["order"], left(m.Order)) == (1, [0, 2])


def test_a_row_shared_with_a_sibling_subclass_is_protected():
    for n in range(2):
        m.Dog.objects.create(n=n, at=ago(90))
    m.Cat(animal_ptr_id=m.Dog.objects.get(n=1).pk).save_base(raw=True)
    result = prune_root(policy(m.Dog, cascade=labels(m.Collar)))
    assert (result.deleted, result.skipped, left(m.Animal), left(m.Cat)) == (1, 1, [1], [1])


@pytest.mark.parametrize(("root", "survivors"), [(m.Animal, [2]), (m.Dog, [0, 2])])
def test_polymorphic_models(root, survivors):
    m.Animal.objects.create(n=0, at=ago(90))
    for n, age in [(1, 90), (2, 1)]:
        m.SmartCollar.objects.create(n=n, dog=m.Dog.objects.create(n=n, at=ago(age)))
    assert prune_root(policy(root, cascade=labels(m.Collar))).done
    assert (left(m.Animal), left(m.Collar), left(m.SmartCollar)) == (survivors, [2], [2])


def test_a_reference_of_two_columns():
    for n, (service, number, age) in enumerate([("a", 1, 90), ("b", 2, 90), ("a", 2, 1)]):
        m.Trace.objects.create(service=service, n=number, at=ago(age))
        m.Segment.objects.create(n=n, service=service, trace_n=number)
    results = prune(retention=policy(m.Trace, cascade=labels(m.Segment)))
    assert (counts(results), left(m.Segment)) == ({"segment": 2, "trace": 2}, [2])


def test_filters_across_a_relation_and_with_exists():
    rows = jobs(4)
    for job, active in zip(rows, [True, False, False], strict=False):
        job.owner = m.Owner.objects.create(active=active)
        job.save()
    m.Step.objects.filter(job=rows[2]).update(n=-1)
    running = Exists(m.Step.objects.filter(job=OuterRef("pk"), n=-1))
    assert prune_root(job_policy(filter=Q(owner__active=False) & ~running)).deleted == 1
    assert left(m.Job) == [0, 2, 3]


if django.VERSION >= (6, 1):

    def test_database_level_actions():
        for crate in fill(m.Crate, 1, 1):
            m.Receipt.objects.create(bottle=m.Bottle.objects.create(crate=crate, n=crate.n))
        with pytest.raises(ImproperlyConfigured, match=r"testapp\.Bottle"):
            prune(retention=policy(m.Crate))
        results = prune(retention=policy(m.Crate, cascade=labels(m.Bottle)))
        assert counts(results) == {"bottle": 1, "crate": 1}
        assert set(m.Receipt.objects.values_list("bottle__n", flat=True)) == {None, 1}


def referring(rule, table="testapp_upload"):
    return f"id bigint PRIMARY KEY, up bigint, FOREIGN KEY (up) REFERENCES {table} (id) {rule}"


def test_a_cascade_that_only_the_database_knows_must_be_declared(raw_table):
    raw_table("notes", referring("ON DELETE CASCADE"))
    raw_table("pins", referring("", "notes"))
    for upload in fill(m.Upload, 2, 1):
        sql(f"INSERT INTO notes VALUES ({upload.n}, {upload.pk})")
    sql("INSERT INTO pins VALUES (1, 1)")
    fill(m.Event, 1)
    both = {"testapp": policy(m.Event)["testapp"] | policy(m.Upload)["testapp"]}
    with pytest.raises(ImproperlyConfigured, match=r'"cascade": \["table:notes"\]'):
        prune(retention=both)
    assert left(m.Event) == [0]
    results = prune(retention=policy(m.Upload, cascade=["table:notes"]))
    assert (counts(results), results[-1].skipped) == ({"notes": 1, "upload": 1}, 1)
    assert sql("SELECT id FROM notes ORDER BY id") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("rule", "survivors"), [("", [1]), ("ON DELETE RESTRICT", [1]), ("ON DELETE SET NULL", [])]
)
def test_other_keys_that_only_the_database_knows(raw_table, rule, survivors):
    raw_table("notes", referring(rule))
    sql(f"INSERT INTO notes VALUES (1, {fill(m.Upload, 3)[1].pk})")
    result = prune_root(policy(m.Upload))
    assert (result.done, result.skipped, left(m.Upload)) == (True, len(survivors), survivors)
    assert sql("SELECT id FROM notes") == [(1,)]


@pytest.mark.databases("mysql")
def test_a_reference_in_another_case_still_protects(raw_table):
    raw_table("notes", "up varchar(80), FOREIGN KEY (up) REFERENCES testapp_textkeyed (id)")
    for n, name in enumerate("abcd"):
        m.TextKeyed.objects.create(id=name, n=n, at=ago(90))
    sql("INSERT INTO notes VALUES ('C')")
    assert (prune_root(policy(m.TextKeyed)).skipped, left(m.TextKeyed)) == (1, [2])


def test_declared_protection_and_followed_keys():
    follow = [m.Entry._meta.get_field("constrained")]
    register(m.Account, anchor="at", protect={"n": 1}, follow=follow, cascade=labels(m.Entry))
    for account in fill(m.Account, 3):
        m.Entry.objects.create(n=account.n, defaulted=None, constrained=account)
    result = prune_root({"testapp": {"account": {"max_age": "30d"}}})
    assert (result.deleted, result.skipped, left(m.Account), left(m.Entry)) == (2, 1, [1], [1])


@pytest.mark.databases("postgresql")
def test_companions_go_with_their_row(raw_table):
    raw_table("vectors", "metadata jsonb")
    companion = Companion(table="vectors", expression="metadata->>'row'", field="id")
    register(m.TextKeyed, anchor="at", companions=lambda connection: [companion])
    fill(m.TextKeyed, 2, 1)
    sql("INSERT INTO vectors SELECT json_build_object('row', id, 'n', n) FROM testapp_textkeyed")
    for deleted in (2, 0):
        results = prune(retention=policy(m.TextKeyed))
        assert counts(results) == {"vectors": deleted, "textkeyed": deleted}
        assert results[-1].notices == ()
    assert sql("SELECT metadata->>'n' FROM vectors") == [("2",)]
    assert sql("SELECT count(*) FROM pg_indexes WHERE tablename = 'vectors'") == [(1,)]
