"""The core suite's comparison with Django's delete(), with copies in place of savepoints."""

import random

import pytest

from django_retention import prune
from tests.core.helpers import policy
from tests.core.test_against_django import MODELS, delete_row_by_row, populate
from tests.core.test_units import ORDER_CASCADE
from tests.mongodb.helpers import collection
from tests.testapp import models as m


def contents():
    return {model: list(collection(model).find(sort=[("_id", 1)])) for model in MODELS}


def restore(saved):
    for model, documents in saved.items():
        collection(model).delete_many({})
        if documents:
            collection(model).insert_many(documents)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("batch_size", [1, 3, 1000])
def test_we_leave_what_django_leaves(batch_size):
    for seed in range(12):
        restore({model: [] for model in MODELS})
        populate(random.Random(seed * batch_size))
        before = contents()
        delete_row_by_row(m.Order)
        expected = contents()
        restore(before)
        results = prune(retention=policy(m.Order, cascade=ORDER_CASCADE, batch_size=batch_size))
        assert contents() == expected, seed
        fewer = {each._meta.db_table: len(before[each]) - len(expected[each]) for each in MODELS}
        assert all(result.deleted == fewer[result.table] for result in results), seed
