import uuid

import pytest
from django.core.management import call_command

from django_retention import prune
from tests.core.helpers import ago
from tests.djongo.shop.models import Job, Step
from tests.mongodb.helpers import collection

pytestmark = pytest.mark.django_db(transaction=True, databases="__all__")


@pytest.mark.databases(exclude=["mongodb-standalone"])
def test_units_are_archived_and_restored(settings, tmp_path):
    local = "django.core.files.storage.FileSystemStorage"
    settings.STORAGES = {"cold": {"BACKEND": local, "OPTIONS": {"location": tmp_path}}}
    options = {"max_age": "30d", "anchor": "at", "cascade": ["shop.Step"], "archive": "cold"}
    settings.RETENTION = {"shop": {"Job": options}}
    for n in range(3):
        Step.objects.create(n=n, job=Job.objects.create(n=n, at=ago(90)))
    collection(Job).update_many({}, {"$set": {"unmapped": uuid.uuid4()}})

    def documents():
        return [list(collection(model).find().sort("n")) for model in (Job, Step)]

    before = documents()
    prune()
    assert documents() == [[], []]
    for _time in range(2):
        call_command("restore_retention", "shop.Job")
        assert documents() == before
