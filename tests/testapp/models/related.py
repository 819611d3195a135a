"""Every kind of relation that Django has."""

import uuid

import django
from django.contrib.contenttypes.fields import GenericForeignKey, GenericRelation
from django.contrib.contenttypes.models import ContentType
from django.db import models
from polymorphic.models import PolymorphicModel

from tests.testapp.models.flat import Dated, Numbered


def key(to, on_delete=models.CASCADE, **options):
    return models.ForeignKey(to, on_delete, **options)


def nullable(to, on_delete=models.CASCADE, **options):
    return key(to, on_delete, null=True, **options)


class Owner(Numbered):
    active = models.BooleanField(default=False)


class Job(Dated):
    owner = nullable(Owner, models.DO_NOTHING)


class Step(Numbered):
    job = key(Job)


class Line(Numbered):
    step = key(Step)


class Invoice(Dated):
    job = nullable(Job, models.PROTECT)
    step = nullable(Step, models.PROTECT)


class Tag(Numbered):
    pass


class Remark(Numbered):
    content_type = key(ContentType)
    object_id = models.CharField(max_length=40)
    subject = GenericForeignKey()


class Order(Dated):
    """The root of an awkward schema."""

    code = models.CharField(max_length=20, unique=True, null=True)
    replaces = nullable("self", related_name="+")
    favourite = nullable("Item", models.SET_NULL, related_name="+")
    tags = models.ManyToManyField(Tag)
    remarks = GenericRelation(Remark)


class RushOrder(Order):
    pass


class GiftOrder(Order):
    pass


class OrderProxy(Order):
    class Meta:
        proxy = True


class Item(Numbered):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    order = key(Order)
    remarks = GenericRelation(Remark)


class Parcel(Numbered):
    order = nullable(Order, to_field="code", related_name="+")
    rush = nullable(RushOrder, related_name="+")


class Packing(Numbered):
    """The foot of a diamond."""

    item = nullable(Item)
    parcel = nullable(Parcel)


class Refund(Numbered):
    order = nullable(OrderProxy)
    item = nullable(Item, models.RESTRICT)


class Dispute(Numbered):
    parcel = key(Parcel, models.PROTECT)


class Mention(Numbered):
    nulled = nullable(Order, models.SET_NULL, related_name="+")
    ignored = nullable(Order, models.DO_NOTHING, db_constraint=False, related_name="+")


class Account(Dated):
    pass


def fallback_account():
    return Account.objects.get_or_create(n=-2)[0]


class Entry(Numbered):
    defaulted = nullable(Account, models.SET_DEFAULT, default=9001, related_name="+")
    fixed = nullable(Account, models.SET(9001), related_name="+")
    computed = nullable(Account, models.SET(fallback_account), related_name="+")
    constrained = nullable(Account, models.DO_NOTHING, related_name="+")


class Hen(Dated):
    laid_by = nullable("Egg", related_name="+")


class Egg(Numbered):
    hen = key(Hen)


class Node(Dated):
    parent = key("self")


class Link(Dated):
    previous = nullable("self", models.PROTECT)


class Animal(PolymorphicModel, Dated):
    pass


class Dog(Animal):
    pass


class Cat(Animal):
    pass


class Collar(PolymorphicModel, Numbered):
    dog = key(Dog)


class SmartCollar(Collar):
    pass


class Trace(Dated):
    pk = models.CompositePrimaryKey("service", "n")
    service = models.CharField(max_length=20, default="web")


class Segment(Numbered):
    service = models.CharField(max_length=20)
    trace_n = models.IntegerField()
    trace = models.ForeignObject(Trace, models.CASCADE, ["service", "trace_n"], ["service", "n"])


def own_handler(collector, field, sub_objs, using):
    models.CASCADE(collector, field, sub_objs.filter(n=0), using)


class Oddity(Dated):
    parent = nullable("self", own_handler)


class Upload(Dated):
    """Tests give it tables that only the database knows of."""


if django.VERSION >= (6, 1):

    class Crate(Dated):
        pass

    class Bottle(Numbered):
        crate = key(Crate, models.DB_CASCADE)

    class Receipt(Numbered):
        bottle = nullable(Bottle, models.DB_SET_NULL)
