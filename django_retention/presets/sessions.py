"""Database sessions: Django's own table, and that of any custom session engine."""

from django.contrib.sessions.base_session import AbstractBaseSession
from django.db.models import Model

from django_retention import register


def declare(model: type[Model]) -> None:
    if issubclass(model, AbstractBaseSession) and not model._meta.proxy:
        register(model, anchor="expire_date")
