from django.db import models


class Event(models.Model):
    n = models.IntegerField(default=0)
    at = models.DateTimeField(null=True, db_column="createdAt")
    day = models.DateField(null=True)
    epoch = models.BigIntegerField(null=True)
    status = models.CharField(max_length=20, default="done")
    urgent = models.BooleanField(default=False)
    data = models.JSONField(null=True)


class Job(models.Model):
    n = models.IntegerField(default=0)
    at = models.DateTimeField(null=True)


class Step(models.Model):
    n = models.IntegerField(default=0)
    job = models.ForeignKey(Job, models.CASCADE)


class Invoice(models.Model):
    n = models.IntegerField(default=0)
    job = models.ForeignKey(Job, models.PROTECT, null=True)
    step = models.ForeignKey(Step, models.SET_NULL, null=True)
