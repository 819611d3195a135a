"""What stands between a caller and the engine."""

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured

from django_retention import aprune
from tests.core.helpers import policy
from tests.testapp.models import Event

pytestmark = pytest.mark.django_db(transaction=True)


def test_aprune_refuses_a_cancel_that_is_no_event():
    with pytest.raises(ImproperlyConfigured, match="Not an event"):
        async_to_sync(aprune)(retention=policy(Event), cancel=True)
