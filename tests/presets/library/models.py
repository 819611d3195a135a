"""A project's own models. Without migrations, they can have no constraint on the user table."""

import uuid

import reversion
from django.contrib.sessions.base_session import AbstractBaseSession
from django.db import models
from simple_history.models import HistoricalRecords


class Topic(models.Model):
    name = models.CharField(max_length=50)


class Book(models.Model):
    title = models.CharField(max_length=50)
    topics = models.ManyToManyField(Topic)
    history = HistoricalRecords(m2m_fields=[topics], user_db_constraint=False)


class Shelf(models.Model):
    name = models.CharField(max_length=50)
    changes = HistoricalRecords(
        custom_model_name="ShelfChange",
        user_db_constraint=False,
        table_name="library_shelf_audit",
        history_id_field=models.UUIDField(default=uuid.uuid4),
    )


@reversion.register
class Page(models.Model):
    text = models.CharField(max_length=50)


class DeviceSession(AbstractBaseSession):
    device = models.CharField(max_length=50)
