"""Shapes that only MongoDB has."""

from django.db import models
from django_mongodb_backend.fields import EmbeddedModelField
from django_mongodb_backend.models import EmbeddedModel

from tests.testapp.models import Dated


class Origin(EmbeddedModel):
    country = models.CharField(max_length=2, db_column="cc")


class Visit(Dated):
    note = models.TextField(null=True)
    data = models.JSONField(null=True)
    origin = EmbeddedModelField(Origin, null=True)
    price = models.DecimalField(max_digits=14, decimal_places=2, null=True)
