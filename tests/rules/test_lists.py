import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db.models import Q

from django_retention import prune
from tests.core.helpers import ago, fill, left
from tests.rules.helpers import foretold, rules, together
from tests.rules.models import Customer, Entry, Line, Order

pytestmark = pytest.mark.django_db(transaction=True)
AUDIT = {"name": "audit", "filter": {"level": "audit"}, "max_age": "forever"}
DEBUG = {"name": "debug", "filter": {"level": "debug"}, "max_age": "7d"}
REST = {"name": "rest", "max_age": "13 months"}


@pytest.fixture
def entries(settings):
    settings.RETENTION = rules(Entry, AUDIT, DEBUG, REST)
    levels = ["audit", "debug", "info", None]
    rows = ((level, days) for days in (900, 30, 1) for level in levels)
    Entry.objects.bulk_create(Entry(n=n, level=x, at=ago(d)) for n, (x, d) in enumerate(rows))


def test_the_first_rule_that_matches_governs_and_null_matches_none(entries):
    assert [(each.rule, each.deleted) for each in foretold()] == [("debug", 2), ("rest", 2)]
    assert left(Entry) == [0, 4, 6, 7, 8, 9, 10, 11]


@pytest.mark.parametrize(
    "call",
    [
        {"only": ["rules.Entry.rest"]},
        {"retention": {"rules": {"Entry": {"name": "rest", "max_age": "100d"}}}},
    ],
)
def test_one_rule_alone_is_never_wider(entries, call):
    assert [each.deleted for each in prune(**call)] == [2]
    assert {0, 1} <= set(left(Entry))


def test_a_per_call_rule_must_say_which_it_replaces_and_a_new_one_is_bound_by_all(entries):
    with pytest.raises(ImproperlyConfigured, match="unclear which"):
        prune(retention=rules(Entry, max_age="1h"))
    prune(retention=rules(Entry, name="purge", max_age="1h"))
    assert left(Entry) == [0, 4, 6, 7, 8, 9, 10, 11]


def test_a_filter_across_a_missing_row_does_not_match(settings):
    paid = Customer.objects.create(plan="paid")
    for n, customer in enumerate([paid, Customer.objects.create(), None]):
        Entry.objects.create(n=n, at=ago(90), customer=customer)
    kept = {"name": "paid", "filter": {"customer__plan": "paid"}, "max_age": "1y"}
    foretold(retention=rules(Entry, kept, {"name": "free", "max_age": "30d"}))
    assert left(Entry) == [0]


@pytest.mark.parametrize(("first", "stay"), [(Q(pk__in=[]), []), (Q(), [0])])
def test_a_filter_function_that_matches_nothing_or_everything_runs_once(first, stay):
    fill(Entry, 1)
    calls = []
    kept = {"name": "kept", "filter": lambda: calls.append(1) or first, "max_age": "9y"}
    prune(retention=rules(Entry, kept, {"name": "rest", "max_age": "1d"}))
    assert (left(Entry), calls) == (stay, [1])


def test_forever_keeps_a_child_from_its_parents_cascade(settings):
    for order in fill(Order, 2):
        Line.objects.create(order=order, n=order.n)
    lines = {"rules": {"Line": {"max_age": "forever", "filter": {"n": 1}}}}
    settings.RETENTION = together(rules(Order, cascade=["rules.Line"]), lines)
    assert "rules.Line" in foretold()[-1].notices[0]
    assert left(Order) == [1]


@pytest.mark.parametrize(
    "entries",
    [
        [{**AUDIT, "filter": {"customer__plan": "paid"}}, {"name": "rest", "max_age": "1d"}],
        [{"name": "last", "max_age": "1d", "keep_last": {"count": 1, "per": ["customer"]}}],
    ],
)
def test_no_key_is_nulled_by_which_a_rule_keeps_a_row(settings, entries):
    paid, _unused = fill(Customer, 2, plan="paid")
    fill(Entry, 1, customer=paid)
    Entry.objects.create(n=1, at=ago(0))
    settings.RETENTION = together(rules(Customer), rules(Entry, *entries))
    prune()
    prune()
    assert (left(Customer), left(Entry)) == ([0], [0, 1])


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ([REST, DEBUG], r"\['debug'\].*No row reaches this rule, since `rest`"),
        ([{**DEBUG, "name": "all", "filter": {"level__in": ["debug"]}}, DEBUG], "No row reaches"),
        ([DEBUG, {**REST, "name": "De-bug"}], "Two rules are named"),
        ([{"max_age": "1d"}], r"\[0\].*no `name`"),
        ([DEBUG, {**REST, "database": "other"}], "different databases"),
        ([{**AUDIT, "cap": {"count": 1}}], "cannot have `cap`"),
        ([{**AUDIT, "max_age": "forevr"}, REST], r"\['audit'\]\['max_age'\]"),
    ],
)
def test_a_list_that_cannot_be_meant_is_refused(listed, message):
    fill(Entry, 1, level="audit")
    with pytest.raises(ImproperlyConfigured, match=message):
        prune(retention=rules(Entry, *listed))
