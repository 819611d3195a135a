"""Which changes of rules could lose more."""

import random
from functools import partial

import pytest
from django.db.models import Exists, F, OuterRef, Q

from django_retention import prune
from django_retention.config.description import describe, plain
from django_retention.config.errors import ConfigErrors
from django_retention.config.parsing import parse_policies
from django_retention.config.tightening import risks
from tests.core.helpers import ago, left
from tests.rules.helpers import rules
from tests.rules.models import Customer, Entry, Order

OWN_DAYS = {"days_from": "customer__days", "at_least": "7d", "default": "30d"}
DEBUG = {"name": "debug", "max_age": "7d", "filter": {"level": "debug"}}
AUDIT = {"name": "audit", "max_age": "forever", "filter": {"level": "audit"}}
REST = {"name": "rest", "max_age": "1y"}
BLANK = {"name": "blank", "max_age": "1y", "anonymize": {"level": None}}


def retention(stated, model=Entry):
    return rules(model, *stated) if isinstance(stated, list) else rules(model, **stated)


def described(stated, model=Entry):
    policies = parse_policies(retention(stated, model), errors := ConfigErrors())
    errors.raise_if_any()
    return [describe(policy) for policy in policies]


def found(old, new, model=Entry):
    return " ".join(risks([described(old, model)], described(new, model)))


@pytest.mark.parametrize(
    ("looser", "tighter", "words"),
    [
        ({"max_age": "90d"}, {"max_age": "9d"}, "9d, and was 90d"),
        ({"max_age": "forever"}, {"max_age": "100y"}, "shorter"),
        ({"max_age": "7y"}, {"max_age": "2555d"}, "shorter"),
        ({"max_age": "2558d"}, {"max_age": "7y"}, "shorter"),
        ({"max_age": "1y", "counted_from": "year_end"}, {"max_age": "1y"}, "shorter"),
        ({"filter": {"level": "a"}}, {}, "no rule deleted"),
        ({"filter": {"level": "a", "n": 1}}, {"filter": Q(level="a")}, "no rule deleted"),
        ({"filter": {"n__in": [1]}}, {"filter": {"n__in": [1, 2]}}, "no rule deleted"),
        ({"keep_last": {"count": 3}}, {"keep_last": {"count": 2}}, "keep_last"),
        ({"keep_last": {"count": 3}}, {}, "keep_last"),
        ({"keep_last": {"count": 3, "per": "n"}}, {"keep_last": {"count": 3}}, "keep_last"),
        ({}, {"cap": {"count": 9}}, "cap"),
        ({"cap": {"count": 10}}, {"cap": {"count": 9}}, "cap"),
        ({"archive": "default"}, {}, "archived"),
        ({"max_age": {**OWN_DAYS, "at_least": "8d"}}, {"max_age": OWN_DAYS}, "shorter"),
        ({"max_age": {**OWN_DAYS, "default": None}}, {"max_age": OWN_DAYS}, "default"),
        ({"max_age": OWN_DAYS}, {"max_age": "7d"}, "no longer comes"),
        ([DEBUG, REST], [DEBUG, {**REST, "max_age": "11mo"}], "rest: The age"),
        ([AUDIT, DEBUG, REST], [DEBUG, REST], "was forever"),
        ([REST], [DEBUG, REST], "debug: The age"),
        ([REST], [BLANK, REST], "`level` is anonymised"),
        ([BLANK], [{**BLANK, "anonymize": {"level": None, "day": None}}], "`day`"),
        ([BLANK], [{**BLANK, "max_age": "1mo"}], "shorter"),
    ],
)
def test_one_way_is_tighter_and_the_other_is_not(looser, tighter, words):
    assert words in found(looser, tighter)
    assert found(tighter, looser) == found(looser, looser) == found(tighter, tighter) == ""


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"anchor": "day"}),
        ({"anchor": "epoch", "epoch": "s"}, {"anchor": "epoch", "epoch": "ms"}),
        ({"filter": {"n": 1}}, {"filter": {"n": 2}}),
        ({"filter": Q(n=1) | Q(n=2)}, {"filter": Q(n=1) | Q(n=3)}),
        ({"filter": {"n": F("epoch") + 1}}, {"filter": {"n": F("epoch") + 2}}),
        ({"filter": {"n__in": [*range(200)]}}, {"filter": {"n__in": [*range(199), 500]}}),
        ({"filter": partial(Q, n=1)}, {"filter": partial(Q, n=2)}),
        (
            {"filter": Q(Exists(Customer.objects.filter(n=OuterRef("n"), plan="a")))},
            {"filter": Q(Exists(Customer.objects.filter(n=OuterRef("n"), plan="b")))},
        ),
    ],
)
def test_another_anchor_or_filter_is_tighter_both_ways(one, other):
    assert found(one, other)
    assert found(other, one)
    assert found(one, one) == ""


def test_further_rows_that_go_with_it():
    lines = {"cascade": ["rules.Line"]}
    assert "address" in found(lines, {**lines, "orphans": ["address"]}, Order)
    assert "rules.Line" in found({}, lines, Order)


def test_options_that_lose_nothing_are_no_change():
    assert described({"max_age": "4w", "batch_size": 5}) == described({"max_age": " 28 D"})


def test_two_lambdas_are_not_one_filter():
    first, second = ({"name": n, "max_age": "1y", "filter": lambda: Q(n=1)} for n in "ab")
    assert found([first, second], [first, {**second, "max_age": "1d"}])


def test_a_description_has_no_address_and_no_order_of_a_set():
    assert plain([object(), {"b", "a"}]) == ["<object object>", ["a", "b"]]


def some_rules(dice):
    filters = [
        {"level": "a"},
        {"level__in": ["a", "b"]},
        {"n__lt": 60},
        {"level": "b", "n__lt": 60},
    ]
    chosen = [*dice.sample(filters, dice.randint(0, 2)), *[None] * dice.randint(0, 1)] or [None]
    return [
        {"name": f"r{n}", "max_age": dice.choice(["5d", "15d", "15d", "forever"])}
        | ({"filter": each} if each else {})
        | dice.choice([{}, {}, {"keep_last": {"count": 25}}, {"cap": {"count": 12}}])
        for n, each in enumerate(chosen)
    ]


@pytest.mark.django_db
@pytest.mark.databases("sqlite")
def test_what_is_not_called_tighter_loses_no_further_row(settings):
    dice = random.Random(1)
    entries = Entry.objects.bulk_create(
        Entry(n=n, at=ago(dice.random() * 25), level=dice.choice(["a", "b", "c", None]))
        for n in range(120)
    )
    outcomes = []
    while len(outcomes) < 120:
        stated = some_rules(dice)
        parse_policies(retention(stated), errors := ConfigErrors())
        if not any(errors):
            settings.RETENTION = retention(stated)
            prune()
            outcomes.append((described(stated), kept := set(left(Entry))))
            Entry.objects.bulk_create(each for each in entries if each.n not in kept)
    passed = [(a, b) for a in outcomes for b in outcomes if not risks([a[0]], b[0])]
    assert [(old, new) for (old, kept), (new, keeps) in passed if not kept <= keeps] == []
    assert sum(kept < keeps for (_old, kept), (_new, keeps) in passed) > 500
