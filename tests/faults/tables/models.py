"""Every row has a number `n`, which a child shares with the parent of its unit."""

from django.db import models


class Numbered(models.Model):
    n = models.IntegerField(db_index=True)

    class Meta:
        abstract = True


class Dated(Numbered):
    at = models.DateTimeField(null=True)

    class Meta:
        abstract = True


class Reading(Dated):
    pass


class Case(Dated):
    pass


class Note(Numbered):
    case = models.ForeignKey(Case, models.CASCADE)


class Mark(Numbered):
    # With no constraint, only the pruner keeps a mark from outliving its note.
    note = models.ForeignKey(Note, models.CASCADE, db_constraint=False)


class Claim(Numbered):
    case = models.ForeignKey(Case, models.PROTECT)


class Scan(Dated):
    file = models.FileField()


class Slice(Dated):
    """Partitioned by day."""

    class Meta:
        managed = False
        db_table = "slice"


class Customer(Numbered):
    days = models.IntegerField(null=True)


class Visit(Dated):
    kind = models.CharField(max_length=10, default="debug")
    email = models.CharField(max_length=40, default="someone@example.com")
    ip = models.CharField(max_length=40, null=True, default="192.0.2.1")
    customer = models.ForeignKey(Customer, models.PROTECT, null=True)


class Basket(Dated):
    pass


class Line(Dated):
    basket = models.ForeignKey(Basket, models.CASCADE, related_name="lines")
