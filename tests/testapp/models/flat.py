"""Tables that nothing refers to. Every row has a number `n`, by which tests name it."""

import uuid

from django.db import models


class Numbered(models.Model):
    n = models.IntegerField(default=0)

    class Meta:
        abstract = True


class Dated(Numbered):
    at = models.DateTimeField(null=True)

    class Meta:
        abstract = True


class Event(Dated):
    status = models.CharField(max_length=20, default="done")
    day = models.DateField(null=True)
    epoch = models.BigIntegerField(null=True)
    seconds = models.FloatField(null=True)


class EventProxy(Event):
    class Meta:
        proxy = True


class Indexed(Dated):
    class Meta:
        indexes = [models.Index(fields=["-at", "n"], name="theirs")]


class UuidKeyed(Dated):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)


def awkward_text():
    return f"""{uuid.uuid4()} '"\\,{{}}%s é"""


class TextKeyed(Dated):
    id = models.CharField(primary_key=True, max_length=80, default=awkward_text)


class PairKeyed(Dated):
    pk = models.CompositePrimaryKey("group", "n")
    group = models.CharField(max_length=80, default=awkward_text)


class Quoted(Numbered):
    at = models.DateTimeField(null=True, db_column="Created At")

    class Meta:
        db_table = "Select From-Table"


class Hiding(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(n__lt=0)


class SoftDeleted(Dated):
    objects = Hiding()

    class Meta:
        base_manager_name = "objects"

    def delete(self, *args, **kwargs):
        raise AssertionError("A pruner must not go through delete().")


class Unmanaged(Dated):
    """Tests create its table, in the shape that each needs."""

    id = models.IntegerField(primary_key=True)

    class Meta:
        managed = False
        db_table = "unmanaged"


class Qualified(Dated):
    class Meta:
        managed = False
        db_table = '"My Schema"."qualified"'


class Version(Dated):
    kind = models.CharField(max_length=20, null=True)
    object_id = models.IntegerField(null=True)
