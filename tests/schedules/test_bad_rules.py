"""Rules as people mistype them: each error names the rule, and says what to write."""

import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from django_retention import prune
from django_retention.config.settings import standing_policies

pytestmark = pytest.mark.databases("sqlite")

RULE = {"name": "mine", "max_age": "2y", "anchor": "placed_at", "cascade": ["shop.Line"]}
BLANKING = {"name": "mine", "max_age": "2y", "anchor": "placed_at", "anonymize": {"ip": None}}
OTHER = RULE | {"name": "other"}


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ([OTHER, RULE], "Move it above `other`"),
        ([RULE | {"name": "Mine", "filter": {"ip": None}}, RULE], "Rename one"),
        ([RULE | {"max_age": "18m"}], '"18mo"'),
        ([RULE | {"max_age": "1.3y"}], '"18mo"'),
        ([RULE | {"max_age": "never"}], '"forever"'),
        ([RULE | {"max_age": None}], '"forever"'),
        ([RULE | {"max_age": {"days_from": "id"}}], "`at_least` is required"),
        ([RULE | {"max_age": {"days_from": "email", "at_least": "7d"}}], "a number field"),
        ([RULE | {"max_age": {"days": 30}}], "days_from"),
        ([RULE | {"counted_from": "31-03"}], '"03-31"'),
        ([RULE | {"counted_from": "end of year"}], '"year_end"'),
        ([RULE | {"anchor": "address.name"}], "`address__name`"),
        ([RULE | {"anchor": "lines__at"}], "Did you mean `line`?"),
        ([RULE | {"cap": 1000}], '"count"'),
        ([RULE | {"max_rows": 1000}], '"cap": {"count"'),
        ([RULE | {"orphans": ["shop.Address"]}], "`address`"),
        ([RULE | {"orphans": True}], "list of names"),
        ([RULE | {"anonymise": {"ip": None}}], "Did you mean `anonymize`?"),
        ([RULE | {"anonymize": {"ip": None}}], "Remove `cascade`"),
        ([BLANKING | {"anonymize": ["email"]}], '"ip": None'),
        ([BLANKING | {"anonymize": ""}], '"ip": None'),
        ([BLANKING | {"anonymize": {"email": None}}], 'such as ""'),
        ([BLANKING | {"anonymize": {"email": "gone"}}], "valid email"),
        ([BLANKING | {"anonymize": {"email": "{id}@example.invalid"}}], "Only {pk}"),
        ([BLANKING | {"anonymize": {"address__name": ""}}], "a rule of its own"),
        ([BLANKING | {"max_age": "forever"}], "Remove `anonymize`"),
        ([BLANKING | {"strategy": "partitions"}], '"strategy": "rows"'),
        (
            [BLANKING | {"name": "other", "anonymize": {"ip": "192.0.2.0"}}, BLANKING],
            "shop.Order.other gives `ip` another value",
        ),
    ],
)
def test_the_error_names_the_rule_and_what_to_write(settings, rules, words):
    settings.RETENTION = {"shop": {"Order": rules}}
    found = [f"{each.obj} {each.msg} {each.hint}" for each in checks.run_checks(tags=["retention"])]
    assert any("['Order']['mine']" in each and words in each for each in found), found
    with pytest.raises(ImproperlyConfigured, match="mine"):
        prune()


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ([{"max_age": "2y", "anchor": "placed_at"}], '"name": "debug"'),
        ([], "1 to 100 rules"),
        ({"contact": BLANKING, "books": RULE}, "list"),
    ],
)
def test_rules_in_the_wrong_shape(settings, written, words):
    settings.RETENTION = {"shop": {"Order": written}}
    with pytest.raises(ImproperlyConfigured, match=words):
        prune()


def test_rules_as_people_type_them_read_like_clean_ones(settings):
    typed = {
        "Name": " books ",
        "maxAge": " 10 Years",
        "countedFrom": "Year End",
        "ANCHOR": "Placed At",
        "cascade": "shop.line",
        "orphans": "Address,",
    }
    settings.RETENTION = {"Shop": {"order": (typed,)}}
    (read,) = standing_policies()
    assert (read.name, read.age_text) == ("shop.Order.books", "10y from year_end")
    assert [field.name for field in read.orphans] == ["address"]
