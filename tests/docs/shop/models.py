from django.db import models
from simple_history.models import HistoricalRecords


class Job(models.Model):
    name = models.CharField(max_length=40)
    status = models.CharField(max_length=20)
    finished_at = models.DateTimeField(null=True)


class Step(models.Model):
    job = models.ForeignKey(Job, models.CASCADE)


class Export(models.Model):
    created_at = models.DateTimeField()
    file = models.FileField()


class Product(models.Model):
    history = HistoricalRecords()
