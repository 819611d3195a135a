from django.db import models


class Entry(models.Model):
    at = models.DateTimeField()
    kind = models.CharField(max_length=20, default="")
    level = models.CharField(max_length=20, null=True)


class Request(models.Model):
    at = models.DateTimeField()


class Span(models.Model):
    started_ns = models.BigIntegerField()
