"""Archives and files under rule lists, derived anchors, orphans and anonymising."""

import pytest

from django_retention import prune
from django_retention.models import Hold, PendingRemoval
from tests.archive.helpers import archive, lines_in, policy, restore, stored
from tests.archive.records.models import Address, Delivery, Label, Letter, Urgent, Writer
from tests.archive.test_choosing import match
from tests.archive.test_files import media, put, read
from tests.core.helpers import ago, fill, left
from tests.testapp.models import Event

SQL = pytest.mark.databases(exclude=["mongodb"])
TABLES = Address, Address.labels.through, Delivery, Delivery.labels.through, Label


@pytest.fixture
def deliveries():
    """Deliveries 0 and 2 share address 0, and 1 has address 1."""
    addresses = [Address.objects.create(n=n, map=put(f"{n}.txt")) for n in range(2)]
    addresses[0].labels.add(Label.objects.create(n=9))
    label = Label.objects.create(n=0)
    for n in range(3):
        Delivery.objects.create(n=n, at=ago(400 - n), address=addresses[n % 2]).labels.add(label)
    return stored(*TABLES)


@SQL
@pytest.mark.parametrize("batch_size", [1, 3])
def test_orphans_come_back_with_their_links_and_files(cold, deliveries, batch_size):
    archive(Delivery, orphans=["address", "labels"], delete_files=True, batch_size=batch_size)
    assert (left(Address), left(Label), media()) == ([], [9], [])
    assert {line["table"] for line in lines_in(cold) if line["unit"] < 0} == {
        "records.Address",
        "records.Address_labels",
        "records.Label",
    }
    assert "records.Address: 2 to restore" in restore(Delivery, "--dry-run").out
    for _time in range(2):
        assert restore(Delivery).err == ""
        assert stored(*TABLES) == deliveries
    assert read(Address.objects.get(n=0).map) == "0.txt"


@SQL
@pytest.mark.parametrize("batch_size", [1, 3])
def test_one_row_brings_back_the_orphans_that_it_needs_and_no_others(deliveries, batch_size):
    options = {"orphans": ["address", "labels"], "batch_size": batch_size}
    archive(Delivery, **options)
    assert "records.Address: 1 to restore" in restore(Delivery, match(n=0), "--dry-run").out

    outcome = restore(Delivery, match(n=0), "--hold=Dispute")

    assert (outcome.err, "1 restored; 2 did not match" in outcome.out) == ("", True)
    assert (left(Delivery), left(Address), left(Label)) == ([0], [0], [0, 9])
    assert restore(Delivery).err == ""
    assert stored(*TABLES) == deliveries
    archive(Delivery, **options)
    assert (left(Delivery), left(Address)) == ([0], [0])
    assert restore(Delivery).err == ""
    assert stored(*TABLES) == deliveries


@SQL
def test_no_row_is_given_an_address_that_has_taken_the_orphans_key(deliveries):
    key = Address.objects.get(n=0).pk
    archive(Delivery, orphans=["address"], batch_size=1)
    Address.objects.create(pk=key, n=99)
    assert "records.Address that is not being restored" in restore(Delivery, fails=True).err
    assert (left(Delivery), left(Address)) == ([1], [1, 99])


def test_anonymising_removes_the_file_of_a_blanked_field_alone():
    for n, (days, receipt) in enumerate([(400, "own.txt"), (400, "shared.txt"), (1, "shared.txt")]):
        Delivery.objects.create(n=n, at=ago(days), receipt=put(receipt), photo=put("photo.txt"))
    options = {"max_age": "30d", "anchor": "at", "anonymize": {"receipt": ""}, "delete_files": True}
    retention = {"records": {"Delivery": options}}
    prune(retention=retention, dry_run=True)
    assert len(media()) == 3
    assert prune(retention=retention)[-1].anonymized == 2
    assert (media(), left(Delivery)) == (["photo.txt", "shared.txt"], [0, 1, 2])
    assert not PendingRemoval.objects.exists()


@SQL
def test_anonymising_removes_the_file_of_an_inherited_field():
    Urgent.objects.create(at=ago(400), file=put("old.txt"))
    Letter.objects.create(at=ago(400), file=put("other.txt"))
    options = {"max_age": "30d", "anchor": "at", "anonymize": {"file": ""}, "delete_files": True}
    assert prune(retention={"records": {"Urgent": options}})[-1].anonymized == 1
    assert media() == ["other.txt"]


def test_a_list_of_rules_has_one_archive(settings):
    for n, status in enumerate(["audit", "debug", "done"]):
        Event.objects.create(n=n, at=ago(500), status=status)
    kept = {"anchor": "at", "archive": "cold"}
    rules = [
        {"name": "audit", "filter": {"status": "audit"}, "max_age": "forever"},
        {"name": "debug", "filter": {"status": "debug"}, "max_age": "7d", **kept},
        {"name": "rest", "max_age": "13 months", **kept},
    ]
    settings.RETENTION = {"testapp": {"Event": rules}}
    prune()
    assert left(Event) == [0]
    said = restore("testapp.Event.debug", match(n=1)).out
    assert said.count("applies the rules of testapp.Event") == 1
    restore(Event, match(n=2), "--hold=Audit")
    prune()
    assert (left(Event), Hold.objects.count()) == ([0, 2], 1)


@SQL
@pytest.mark.parametrize("anchor", ["writer__at", ["writer__at", "at"]])
def test_an_anchor_in_another_table(settings, anchor):
    fill(Delivery, young=2, writer=Writer.objects.create(at=ago(400)))
    before = stored(Delivery)
    settings.RETENTION = policy(Delivery, anchor=anchor, archive="cold")
    assert prune()[-1].deleted == 2
    for _time in range(2):
        assert restore(Delivery).err == ""
    assert stored(Delivery) == before


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_each_shard_gets_its_own_rows_back(settings):
    fill(Event, old=1)
    fill(Event, old=2, using="other")
    settings.RETENTION = policy(Event, archive="cold", database=["default", "other"])
    prune()
    assert (left(Event), left(Event, "other")) == ([], [])
    assert restore(Event, "--hold=Audit").err == ""
    prune()
    assert (left(Event), left(Event, "other")) == ([0], [0, 1])
