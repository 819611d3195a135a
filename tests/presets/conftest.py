import pytest
from django.contrib.auth import get_user_model
from django.db.models.signals import post_delete

from django_retention import prune


@pytest.fixture(params=["set-based", "with a receiver"])
def prune_at(request, transactional_db, settings):
    """Prune tables with nothing but an age, on both of the paths that a project can be on."""

    def receiver(**kwargs):
        pass

    def run(max_age, domain, *keys):
        settings.RETENTION = {domain: {key: {"max_age": max_age} for key in keys}}
        results = prune()
        assert all(result.done for result in results)
        return results

    if request.param == "with a receiver":
        post_delete.connect(receiver)
    yield run
    post_delete.disconnect(receiver)


@pytest.fixture
def user(transactional_db):
    return get_user_model().objects.create(username="reader")
