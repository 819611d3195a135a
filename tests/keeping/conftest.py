import pytest
from django.apps import apps
from django.db import models

from tests.core.conftest import *  # noqa: F403


@pytest.fixture
def model_for(transactional_db):
    """Defines an unmanaged model of the test app, with `n` and `at`, for one test."""
    names = []

    def define(name, table, **fields):
        meta = type("Meta", (), {"app_label": "testapp", "db_table": table, "managed": False})
        fields = {"n": models.IntegerField(), "at": models.DateTimeField(null=True), **fields}
        names.append(name.lower())
        return type(name, (models.Model,), {"__module__": __name__, "Meta": meta, **fields})

    yield define
    for name in names:
        del apps.all_models["testapp"][name]
    apps.clear_cache()
