"""Each test creates the table, in the shape that it needs."""

from django.db import models


class Row(models.Model):
    n = models.IntegerField(primary_key=True)
    at = models.DateTimeField(null=True)
    day = models.DateField(null=True)
    epoch = models.BigIntegerField(null=True)
    tenant = models.IntegerField(default=0)

    class Meta:
        abstract = True


class Reading(Row):
    class Meta:
        managed = False
        db_table = "reading"


class SameReading(Reading):
    class Meta:
        proxy = True


class Elsewhere(Row):
    class Meta:
        managed = False
        db_table = '"My Schema"."Reading"'
