import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.db.models import signals

from django_retention import prune
from tests.core.helpers import ago, connected, fill, left, sql
from tests.rules.helpers import foretold, hold, rules
from tests.rules.models import Address, Line, Order, Visitor

pytestmark = pytest.mark.django_db(transaction=True)
CONTACT = {"email": "gone-{pk}@example.invalid", "ip": None}


def blanked():
    rows = Order.objects.filter(ip=None)
    assert all(each.email == f"gone-{each.pk}@example.invalid" for each in rows)
    return sorted(each.n for each in rows)


@pytest.mark.parametrize("options", [{}, {"filter": {"age": 30}}, {"batch_size": 2}])
def test_old_rows_get_the_new_values_once_and_no_signal_is_sent(options):
    fill(Order, 5, 1, ip="192.0.2.1")
    heard = []
    retention = rules(Order, anonymize=CONTACT, **options)
    with connected(signals.pre_save, lambda **_: heard.append(1)):
        (result,) = foretold(retention=retention)
    assert (result.anonymized, result.deleted, result.done, heard) == (5, 0, True, [])
    assert (blanked(), len(left(Order))) == ([0, 1, 2, 3, 4], 6)
    assert prune(retention=retention)[0].anonymized == 0


def test_late_arrivals_and_rows_that_were_filled_in_again():
    fill(Order, 3, ip="192.0.2.1")
    prune(retention=rules(Order, anonymize=CONTACT))
    Order.objects.filter(n=1).update(ip="192.0.2.2")
    Order.objects.create(n=9, at=ago(900), ip="192.0.2.3")
    assert prune(retention=rules(Order, anonymize=CONTACT))[0].anonymized == 2
    assert blanked() == [0, 1, 2, 9]


@pytest.mark.parametrize("profile", [None, {}])
def test_a_uuid_key_json_and_awkward_text(profile):
    (visitor,) = fill(Visitor, 1, profile={"likes": "tea"})
    retention = rules(Visitor, anonymize={"name": "%s '{pk}' \\ {x}", "profile": profile})
    assert [prune(retention=retention)[0].anonymized for _ in range(2)] == [1, 0]
    visitor.refresh_from_db()
    assert (visitor.name, visitor.profile) == (f"%s '{visitor.pk}' \\ {{x}}", profile)


def test_a_hold_keeps_its_rows_and_what_belongs_to_them_as_they_are():
    for order in fill(Order, 2, ip="192.0.2.1"):
        Line.objects.create(order=order, n=order.n + 5, at=ago(90))
    hold(Order, n=1)
    assert foretold(retention=rules(Order, anonymize=CONTACT))[0].skipped == 1
    prune(retention=rules(Line, anonymize={"n": 0}))
    assert (blanked(), left(Line)) == ([0], [0, 6])


def test_it_applies_beside_the_deleting_rules_and_across_a_relation(settings):
    for n, days in enumerate([4000, 1000, 10]):
        Order.objects.create(n=n, at=ago(days), ip="192.0.2.1", address=Address.objects.create(n=n))
    books = {"name": "books", "max_age": "10y", "cascade": ["rules.Line"], "orphans": ["address"]}
    settings.RETENTION = rules(
        Order, books, {"name": "contact", "max_age": "2y", "anonymize": CONTACT}
    )
    names = {"max_age": "2y", "anchor": "orders__at", "anonymize": {"name": ""}}
    settings.RETENTION["rules"]["Address"] = names
    prune()
    assert (left(Order), blanked()) == ([1, 2], [1])
    assert dict(Address.objects.values_list("n", "name")) == {1: "", 2: "Someone"}


def test_a_row_that_a_constraint_forbids_holds_up_no_other():
    fill(Order, 20)
    (result,) = prune(retention=rules(Order, anonymize={"age": 0}))
    assert (result.anonymized, result.skipped, result.done) == (19, 1, True)
    assert Order.objects.get(age=30).n == 13


@pytest.mark.databases("sqlite", "postgresql")
def test_a_call_with_nothing_to_do_reads_no_row_that_is_done():
    fill(Order, 3000, ip="192.0.2.1")
    prune(retention=rules(Order, anonymize=CONTACT))
    sql("ANALYZE")
    statements = []

    def note(execute, statement, params, *args):
        if "IS NOT TRUE" in statement:
            statements.append((statement[statement.rindex("SELECT 1") :], params))
        return execute(statement, params, *args)

    with connection.execute_wrapper(note):
        prune(retention=rules(Order, anonymize=CONTACT))
    ((statement, params),) = statements
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            steps = []
            connection.connection.set_progress_handler(lambda: steps.append(1), 100)
            cursor.execute(statement, params)
            connection.connection.set_progress_handler(None, 0)
            assert len(steps) < 10
        else:
            cursor.execute(f"EXPLAIN ANALYZE {statement}", params)
            assert "Rows Removed" not in str(cursor.fetchall())


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"anonymize": {"emial": ""}}, "Did you mean `email`"),
        ({"anonymize": {"email": "gone@example.invalid"}}, "must be unique"),
        ({"anonymize": {"email": "gone-{pk}"}}, "valid email"),
        ({"anonymize": {"note": "gone-{pk}"}}, "at most 12"),
        ({"anonymize": {"note": "{id}"}}, "Only {pk}"),
        ({"anonymize": {"note": None}}, "cannot be NULL"),
        ({"anonymize": {"age": "old"}}, "must be an integer"),
        ({"anonymize": {"age": -1}}, "constraint `born`"),
        ({"anonymize": {"id": 0}}, "is a key"),
        ({"anonymize": {"at": None}}, "decides by it"),
        ({"anonymize": {"address__name": ""}}, "rule of its own"),
        ({"anonymize": {}}, "For example"),
        ({"anonymize": None}, "For example"),
        ({"anonymize": CONTACT, "archive": "default"}, "cannot have `archive`"),
    ],
)
def test_refusals(options, message):
    fill(Order, 1)
    with pytest.raises(ImproperlyConfigured, match=message):
        prune(retention=rules(Order, **options))
    assert left(Order) == [0]


@pytest.mark.databases("sqlite")
def test_a_field_by_which_another_rule_keeps_rows_is_refused():
    kept = {"name": "staff", "filter": {"email__endswith": "@example.org"}, "max_age": "forever"}
    with pytest.raises(ImproperlyConfigured, match=r"rules\.Order\.staff decides by it"):
        prune(retention=rules(Order, kept, {"name": "x", "max_age": "1d", "anonymize": CONTACT}))
