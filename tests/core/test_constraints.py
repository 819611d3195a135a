"""References that the database enforces beyond the models, or the models beyond the database."""

import django
import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import models

from django_retention import prune
from tests.core.helpers import fill, left, policy, prune_root, sql
from tests.core.test_units import ORDER_CASCADE, referring
from tests.testapp import models as m
from tests.testapp.models.flat import Dated

pytestmark = pytest.mark.django_db(transaction=True)


class Legacy(Dated):
    """Each test creates the tables that it needs."""

    id = models.BigIntegerField(primary_key=True)

    class Meta:
        abstract = True
        app_label = "testapp"
        managed = False


class Shelf(Legacy):
    pass


class Book(Legacy):
    up = models.ForeignKey(Shelf, models.DO_NOTHING, db_column="up")


class Loan(Legacy):
    up = models.ForeignKey(Book, models.PROTECT, db_column="up")


@pytest.fixture
def legacy_table(raw_table, timestamp):
    def create(model, columns="id bigint PRIMARY KEY"):
        raw_table(model._meta.db_table, f"n integer, at {timestamp}, {columns}")

    return create


def test_a_cascade_below_one_that_only_the_database_knows_must_be_declared(raw_table):
    raw_table("notes", referring("ON DELETE CASCADE"))
    raw_table("pins", referring("ON DELETE CASCADE", "notes"))
    with pytest.raises(ImproperlyConfigured, match="also delete from table:pins"):
        prune(retention=policy(m.Upload, cascade=["table:notes"]))


def test_a_second_key_from_the_same_table_is_not_taken_for_the_first(raw_table):
    second_key = "FOREIGN KEY (side) REFERENCES testapp_upload (id) ON DELETE CASCADE"
    raw_table("notes", f"side bigint, {referring('ON DELETE CASCADE')}, {second_key}")
    first, second = fill(m.Upload, 2)
    sql(f"INSERT INTO notes VALUES ({first.pk}, 1, NULL), (NULL, 2, {second.pk})")
    results = prune(retention=policy(m.Upload, cascade=["table:notes"]))
    assert [result.deleted for result in results] == [2, 2]


def test_a_model_protects_below_a_cascade_that_only_the_database_knows(legacy_table):
    legacy_table(Shelf)
    legacy_table(Book, referring("ON DELETE CASCADE", "testapp_shelf"))
    legacy_table(Loan, "id bigint PRIMARY KEY, up bigint")
    (shelf,) = fill(Shelf, 1, id=1)
    Loan.objects.create(id=1, up=Book.objects.create(id=1, up=shelf))
    assert (prune_root(policy(Shelf, cascade=["testapp.Book"])).skipped, left(Book)) == (1, [0])


def test_a_generic_reference_to_another_model_with_the_same_key_stays():
    (order,) = fill(m.Order, 1)
    for n, subject in enumerate([order, m.Tag.objects.create(pk=order.pk)]):
        m.Remark.objects.create(n=n, subject=subject)
    prune(retention=policy(m.Order, cascade=ORDER_CASCADE))
    assert left(m.Remark) == [1]


def test_protect_holds_even_from_within_the_unit():
    link, _free = fill(m.Link, 2)
    m.Link.objects.filter(pk=link.pk).update(previous=link)
    assert (prune_root(policy(m.Link)).skipped, left(m.Link)) == (1, [0])


if django.VERSION >= (6, 1):

    class Rack(Legacy):
        pass

    class Label(Legacy):
        up = models.ForeignKey(Rack, models.DB_SET_NULL, null=True, db_column="up")

    def test_a_constraint_that_cascades_where_its_model_sets_null_must_be_declared(legacy_table):
        legacy_table(Rack)
        legacy_table(Label, referring("ON DELETE CASCADE", "testapp_rack"))
        with pytest.raises(ImproperlyConfigured, match=r"also delete from testapp\.Label"):
            prune(retention=policy(Rack))
