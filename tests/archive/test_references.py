"""References that a batch changed, and those whose targets have gone since."""

import pytest

from tests.archive.helpers import archive, lines_in, restore, stored
from tests.archive.records.models import Label, Message, Writer
from tests.core.helpers import ago, fill, left, sql
from tests.testapp.models import Upload

LINKS = Message.labels.through


def thread(count, step):
    """Each message replies to the one `step` before it."""
    made = fill(Message, old=count)
    for message in made:
        if 0 <= message.n - step < count:
            Message.objects.filter(pk=message.pk).update(reply_to=made[message.n - step])
    return stored(Message)


@pytest.mark.parametrize("step", [1, 4, -4])
def test_links_between_batches_come_back(step):
    before = thread(12, step)
    archive(Message, batch_size=4)
    assert restore(Message).err == ""
    assert stored(Message) == before
    again = restore(Message)
    assert (again.err, "0 restored; 12 already in the table" in again.out) == ("", True)


@pytest.mark.parametrize("newest_first", [False, True])
def test_links_come_back_whichever_end_is_restored_first(newest_first):
    before = thread(4, 2)
    archive(Message, batch_size=2)
    restore(Message, '--match={"n__in": [2, 3]}' if newest_first else '--match={"n__lt": 2}')
    restore(Message)
    assert stored(Message) == before


def test_surviving_rows_get_their_references_back_unless_they_have_changed(cold):
    old, young = fill(Writer, old=1, young=1)
    fill(Message, young=3, author=old, editor=old)
    archive(Writer)
    assert sum("changed" in line for line in lines_in(cold)) == 6
    Message.objects.filter(n=1).update(author=young, editor=None)
    Message.objects.filter(n=2).delete()
    assert "references to them: 6 to restore" in restore(Writer, "--dry-run").out

    outcome = restore(Writer)

    found = list(Message.objects.order_by("n").values_list("author", "editor"))
    assert found == [(old.pk, old.pk), (young.pk, None)]
    assert "references to them: 2 restored" in outcome.out
    assert "4 references to restored rows were not put back" in outcome.err

    Message.objects.update(author=None)
    restore(Writer)
    assert not Message.objects.exclude(author=None).exists()


@pytest.mark.databases(exclude=["mongodb"])  # where no key is used again
def test_a_reference_is_not_given_to_a_stranger_with_the_same_key():
    thread(2, 1)
    reply = Message.objects.get(n=1)
    archive(Message, batch_size=1)
    Message.objects.create(pk=reply.pk, n=99)
    restore(Message, fails=True)
    assert list(Message.objects.order_by("n").values_list("n", "reply_to")) == [
        (0, None),
        (99, None),
    ]


@pytest.mark.databases(exclude=["mongodb"])
def test_what_only_the_database_sets_to_null_comes_back(raw_table):
    reference = "FOREIGN KEY (upload) REFERENCES testapp_upload (id) ON DELETE SET NULL"
    raw_table("pointer", f"id integer PRIMARY KEY, upload bigint, {reference}")
    (upload,) = fill(Upload, old=1)
    sql(f"INSERT INTO pointer VALUES (1, {upload.pk})")
    archive(Upload)
    assert sql("SELECT upload FROM pointer") == [(None,)]
    restore(Upload)
    assert sql("SELECT upload FROM pointer") == [(upload.pk,)]


def test_a_deleted_label_or_writer_blocks_nothing_and_can_follow_later():
    (writer,) = fill(Writer, young=1)
    kept, gone = Label.objects.create(n=0), Label.objects.create(n=1)
    (message,) = fill(Message, old=1, author=writer, editor=writer)
    message.labels.add(kept, gone)
    before = stored(Message, LINKS)
    archive(Message)
    Writer.objects.all().delete()
    Label.objects.filter(n=1).delete()
    dry = restore(Message, "--dry-run")
    assert left(Writer) == []

    outcome = restore(Message)

    message.refresh_from_db()
    assert (message.author, message.editor.n, message.labels.get()) == (None, -1, kept)
    assert "records.Message.author is reset in 1 rows" in outcome.err
    assert "1 rows of records.Message_labels are left out" in outcome.err
    assert dry.err == outcome.err
    assert "1 already in the table" in restore(Message).out

    writer.save()
    gone.save()
    restore(Message)
    assert stored(Message, LINKS) != before
    assert restore(Message, "--complete").err == ""
    assert stored(Message, LINKS) == before


def test_two_archives_that_refer_to_each_other_are_completed():
    fill(Message, old=1, author=Writer.objects.create(at=ago(400)))
    before = stored(Message)
    archive(Writer)
    archive(Message)
    assert "--complete" in restore(Writer).err
    restore(Message)
    restore(Writer, "--complete")
    assert stored(Message) == before
