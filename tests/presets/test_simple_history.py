from django.apps import apps

from django_retention import prune
from tests.presets.helpers import ago, column, command, keys_of, left_by
from tests.presets.library.models import Book, Shelf, Topic

HistoricalBook = Book.history.model
TopicSnapshot = apps.get_model("library", "HistoricalBook_topics")


def test_records_go_as_under_clean_old_history(prune_at):
    book = Book.objects.create(title="draft")
    Book.objects.create(title="withdrawn").delete()
    shelf = Shelf.objects.create(name="old")
    Book.history.update(history_date=ago(91))
    Shelf.changes.update(history_date=ago(91))
    book.title, shelf.name = "final", "new"
    book.save()
    shelf.save()
    tables = [Book, Shelf, HistoricalBook, Shelf.changes.model]
    expected = left_by(command("clean_old_history", "--auto", "--days=90"), tables)

    prune_at("90d", "library", "historical_book", "shelf_change")

    assert keys_of(tables) == expected
    assert column(HistoricalBook, "title") == {"final"}
    assert column(Shelf.changes.model, "name") == {"new"}


def test_one_models_policy_leaves_the_history_of_another(prune_at):
    Shelf.objects.create(name="old")
    Shelf.changes.update(history_date=ago(91))

    prune_at("90d", "library", "historical_book")

    assert Shelf.changes.count() == 1


def test_many_to_many_snapshots_go_with_their_record(prune_at):
    book = Book.objects.create(title="atlas")
    book.topics.add(Topic.objects.create(name="maps"))
    Book.history.update(history_date=ago(91))
    book.topics.add(Topic.objects.create(name="seas"))
    assert TopicSnapshot.objects.count() == 3

    results = prune_at("90d", "library", "historical_book")

    record = Book.history.get()
    assert column(TopicSnapshot, "history") == {record.pk}
    assert {link.topic.name for link in record.topics.all()} == {"maps", "seas"}
    assert book.topics.count() == 2
    assert [(result.table, result.deleted) for result in results] == [
        (TopicSnapshot._meta.db_table, 1),
        (HistoricalBook._meta.db_table, 2),
    ]


def test_keep_last_spares_each_objects_current_record(transactional_db):
    book = Book.objects.create(title="draft")
    Book.history.update(history_date=ago(200))
    book.title = "final"
    book.save()
    Book.history.filter(title="final").update(history_date=ago(100))
    policy = {"max_age": "90d", "keep_last": {"count": 1, "per": ["id"]}}

    prune(retention={"library": {"historical_book": policy}})

    assert column(HistoricalBook, "title") == {"final"}
    assert book.history.as_of(ago(0)).title == "final"
