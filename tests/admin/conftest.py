from dataclasses import replace

import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client

from django_retention.admin import progress
from tests.status.conftest import clean_slate, other, take_down  # noqa: F401


@pytest.fixture(autouse=True)
def _patient_page(monkeypatch):
    """So that no result depends on how busy the machine is."""
    monkeypatch.setattr(progress, "PAGE", replace(progress.PAGE, lookup=30, search=30, total=60))


@pytest.fixture
def staff(transactional_db):
    """Makes the client of a staff user with these permissions."""

    def log_in(*codenames, **options):
        user = User.objects.create(username="-".join(codenames) or "nobody", is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        client = Client(**options)
        client.force_login(user)
        return client

    return log_in
