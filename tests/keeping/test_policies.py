"""No policy loses a row that another keeps."""

from datetime import UTC, datetime
from io import StringIO

import pytest
from django.contrib.contenttypes.models import ContentType
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.db.models import Exists, OuterRef, Q

from django_retention import prune, register
from tests.core.helpers import ago, fill, labels, left, policy, prune_root, sql
from tests.keeping.helpers import JOBS, ORDER_CASCADE, ORDERS, sql_only, together
from tests.testapp import models as m

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")
HENS = policy(m.Hen, cascade=labels(m.Hen, m.Egg))


def eggs(**options):
    """Their `n` is their time."""
    return policy(m.Egg, anchor="n", epoch="s", cascade=labels(m.Hen, m.Egg), **options)


def lay(*ages):
    for hen, days in zip(fill(m.Hen, len(ages)), ages, strict=True):
        m.Egg.objects.create(hen=hen, n=int(ago(days).timestamp()))


@pytest.mark.parametrize(
    ("own", "stay"),
    [
        ({"max_age": "365d"}, [1, 2]),
        ({"max_age": "365d", "filter": {"n__lt": int(ago(50).timestamp())}}, [1]),
        ({"max_age": "1d", "keep_last": {"count": 1}}, [2]),
    ],
)
def test_a_childs_own_policy_keeps_its_unit_even_if_the_call_leaves_it_out(settings, own, stay):
    lay(400, 100, 10)
    settings.RETENTION = together(HENS, eggs(**own))
    for dry_run in (True, False):
        result = prune(only=["testapp.Hen"], dry_run=dry_run)[-1]
        assert (result.skipped, result.done) == (len(stay), True)
        assert "the policy testapp.Egg keeps" in result.notices[0]
    assert left(m.Hen) == stay


def test_the_dry_run_names_the_policy(settings):
    lay(10)
    settings.RETENTION = together(HENS, eggs())
    call_command("prune_retention", "--dry-run", "--skip-checks", stdout=(output := StringIO()))
    assert "1 would stay: the policy testapp.Egg" in output.getvalue()


def test_a_per_call_policy_is_bound_by_the_others_and_replaces_its_own(settings):
    lay(100)
    settings.RETENTION = together(policy(m.Hen, max_age="900d", cascade=labels(m.Hen, m.Egg)))
    settings.RETENTION = together(settings.RETENTION, eggs(max_age="365d"))
    assert prune_root(HENS).skipped == 1
    prune(retention=together(HENS, eggs(max_age="50d")))
    assert (left(m.Hen), left(m.Egg)) == ([], [])


def test_a_declared_protect_keeps_the_unit():
    for job in fill(m.Job, 2):
        m.Step.objects.create(job=job, n=job.n)
    register(m.Step, anchor="n", epoch="s", protect={"n": 1})
    assert prune_root(JOBS).skipped == 1
    assert (left(m.Job), left(m.Step)) == ([1], [1])


@pytest.mark.parametrize("option", [{"archive": "default"}, {"delete_files": True}])
def test_a_child_that_is_archived_or_has_files_cannot_go_without_that(settings, option):
    lay(400)
    settings.RETENTION = together(HENS, eggs(**option))
    (name,) = option
    assert "django_retention.E019" in {each.id for each in checks.run_checks(tags=["retention"])}
    with pytest.raises(ImproperlyConfigured, match=f'Add "{name}": '):
        prune(only=["testapp.Hen"])
    assert left(m.Hen) == [0]


@sql_only
@pytest.mark.parametrize(("dogs", "stay"), [("365d", [0]), ("7d", [2])])
def test_a_subclass_has_its_own_age_longer_or_shorter(settings, dogs, stay):
    m.Dog.objects.create(n=0, at=ago(20 if dogs == "7d" else 100))
    m.Cat.objects.create(n=1, at=ago(100))
    if dogs == "7d":
        m.Cat.objects.create(n=2, at=ago(20))
    cascade = labels(m.Collar)
    settings.RETENTION = together(
        policy(m.Animal, cascade=cascade), policy(m.Dog, max_age=dogs, cascade=cascade)
    )
    prune()
    assert left(m.Animal) == stay


@pytest.mark.parametrize(
    ("proxy", "stay"),
    [
        ({"max_age": "365d", "filter": {"status": "audit"}}, [0, 2, 3]),
        ({"max_age": "7d", "filter": {"status": "audit"}}, [3]),
        ({"max_age": "7d"}, [2, 3]),
    ],
)
def test_so_has_a_proxy_with_a_filter(settings, proxy, stay):
    for n, (days, status) in enumerate([(99, "audit"), (99, "done"), (9, "audit"), (9, "done")]):
        m.Event.objects.create(n=n, at=ago(days), status=status)
    settings.RETENTION = together(policy(m.Event), policy(m.EventProxy, **proxy))
    prune()
    assert left(m.Event) == stay


def test_another_model_of_the_table_keeps_its_rows_too(settings, model_for):
    twin = model_for("Twin", m.Event._meta.db_table)
    fill(m.Event, 2)
    settings.RETENTION = together(policy(m.Event), policy(twin, max_age="900d", filter={"n": 1}))
    prune()
    assert left(m.Event) == [1]


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("one", "other", "fast"),
    [
        ({"status": "done"}, {"status": "failed"}, True),
        (Q(n__in=[1]), ~Q(n__in=[1]), True),
        ({"status": "done"}, {"status": "Done"}, False),
        ({"n__gt": 1}, {"n__gt": 2}, False),
    ],
)
def test_keys_whose_filters_exclude_each_other_stay_on_the_fast_path(settings, one, other, fast):
    register(m.Event, key="one", anchor="at", filter=one)
    register(m.Event, key="other", anchor="at", filter=other)
    settings.RETENTION = {"testapp": {"one": {"max_age": "1d"}, "other": {"max_age": "9d"}}}
    call_command("prune_retention", "testapp.one", "--dry-run", stdout=(output := StringIO()))
    assert ("Fast path" in output.getvalue()) == fast


@sql_only
def test_a_sibling_subclass_that_shares_a_row_stays_though_its_table_is_in_the_unit():
    shared = m.RushOrder.objects.create(n=0, at=ago(90))
    sql(f"INSERT INTO testapp_giftorder (order_ptr_id) VALUES ({shared.pk})")
    alone = m.RushOrder.objects.create(n=1, at=ago(90))
    m.GiftOrder.objects.create(n=2, replaces=alone)
    assert prune_root(policy(m.RushOrder, cascade=ORDER_CASCADE)).skipped == 1
    assert (left(m.RushOrder), left(m.GiftOrder)) == ([0], [0])


@pytest.mark.parametrize("dry_run", [False, True])
def test_keep_last_ranks_only_rows_that_pass_the_filter(dry_run):
    for n in range(8):
        m.Event.objects.create(n=n, at=ago(90 - n), status="done" if n < 5 else "failed")
    newest = policy(m.Event, filter={"status": "done"}, keep_last={"count": 2}, batch_size=1)
    assert prune_root(newest, dry_run=dry_run).deleted == 3
    assert left(m.Event) == list(range(0 if dry_run else 3, 8))


@sql_only
def test_nor_those_of_a_sibling_subclass():
    for n, model in enumerate([m.Dog, m.Dog, m.Cat]):
        model.objects.create(n=n, at=ago(90 - n))
    prune(retention=policy(m.Dog, cascade=labels(m.Collar), keep_last={"count": 1}))
    assert left(m.Animal) == [1, 2]


@sql_only
def test_nor_the_children_of_rows_outside_the_filter():
    for job in fill(m.Job, 3):
        m.Step.objects.create(job=job)
    newest = {"filter": {"n__lt": 2}, "keep_last": {"count": 1, "per": ["step__n"]}}
    prune(retention=policy(m.Job, cascade=labels(m.Step, m.Line), **newest))
    assert left(m.Job) == [1, 2]


def test_nor_a_placeholder():
    fill(m.Event, 2)
    m.Event.objects.create(n=2, at=datetime(9999, 12, 31, tzinfo=UTC))
    prune(retention=policy(m.Event, keep_last={"count": 1}))
    assert left(m.Event) == [1, 2]


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("dry_run", [False, True])
def test_times_with_offsets_are_ranked_by_their_instant(dry_run):
    times = ["2020-01-02T01:00:00+10:00", "2020-01-01T16:00:00Z", "2020-01-01 12:00:00-08:00"]
    for n, text in enumerate(times):
        sql(f"INSERT INTO testapp_version (n, at) VALUES ({n}, '{text}')")
    assert prune_root(policy(m.Version, keep_last={"count": 1}), dry_run=dry_run).deleted == 2
    assert left(m.Version) == ([0, 1, 2] if dry_run else [2])


def test_a_cascade_entry_follows_a_generic_key():
    events, (stranger,) = fill(m.Event, 1, 1), fill(m.Indexed, 1)
    for n, subject in enumerate(events):
        m.Remark.objects.create(n=n, subject=subject)
    other_type = ContentType.objects.get_for_model(stranger)
    m.Remark.objects.create(n=2, content_type=other_type, object_id=events[0].pk)
    prune(retention=policy(m.Event, cascade=labels(m.Remark)))
    assert (left(m.Event), left(m.Remark)) == ([1], [1, 2])


@pytest.mark.parametrize("stray", ["testapp.Tag", "testapp.Mention", "table:nowhere"])
def test_one_that_nothing_reaches_is_refused(stray):
    fill(m.Order, 1)
    with pytest.raises(ImproperlyConfigured, match=f"Nothing cascades .* `{stray}`"):
        prune(retention=policy(m.Order, cascade=[*ORDER_CASCADE, stray]))
    assert left(m.Order) == [0]
    assert prune_root(ORDERS).deleted == 1


class InvoicesElsewhere:
    def db_for_write(self, model, **hints):
        return "other" if model in {m.Invoice, m.Owner} else None


def invoiced():
    return ~Q(Exists(m.Invoice.objects.filter(n=OuterRef("n"))))


@pytest.mark.databases("sqlite", "postgresql")
@pytest.mark.parametrize(
    ("retention", "code"), [(JOBS, "E011"), (policy(m.Event, filter=invoiced), "E008")]
)
def test_an_empty_twin_of_a_table_on_another_alias_decides_nothing(settings, retention, code):
    fill(m.Job, 1)
    fill(m.Event, 1)
    settings.DATABASE_ROUTERS = [InvoicesElsewhere()]
    with pytest.raises(ImproperlyConfigured, match=f"{code}.* on `other`"):
        prune(retention=retention)
    assert (left(m.Job), left(m.Event)) == ([0], [0])
