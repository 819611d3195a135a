"""On django-oscar's own models, with a paid order made through its API."""

import ast
from decimal import Decimal
from io import StringIO

import pytest
import time_machine
from django.apps import apps
from django.contrib.sessions.models import Session
from django.core.management import call_command
from oscar.apps.order.exceptions import InvalidPaymentEvent
from oscar.apps.order.models import CommunicationEvent, PaymentEventType
from oscar.apps.order.processing import EventHandler
from oscar.test import factories

from django_retention import prune
from django_retention.status.proposing import propose
from tests.presets.helpers import ago, column


def test_only_presets_are_offered():
    models = [each for each in apps.get_models() if each._meta.app_label != "django_retention"]
    offered = {each._meta.label for each in models if propose(each, "default").retention}
    assert offered == {"admin.LogEntry", "sessions.Session"}


def test_after_pasting_every_suggestion_a_paid_line_cannot_be_paid_again(db, settings):
    with time_machine.travel(ago(400)):
        order = factories.create_order()
        paid = PaymentEventType.objects.create(name="Paid")
        payment = order, paid, Decimal(10), order.lines.all(), [1]
        EventHandler().handle_payment_event(*payment)
        kind = apps.get_model("communication.CommunicationEventType").objects.create(code="PLACED")
        CommunicationEvent.objects.create(order=order, event_type=kind)
    Session.objects.create(session_key="old", expire_date=ago(400))
    managed = (each for each in apps.get_models() if each._meta.managed)
    shop = [each for each in managed if each.__module__.startswith("oscar.")]
    before = [column(model) for model in shop]
    output = StringIO()
    call_command("retention_status", "--suggest", "--limit", "100", stdout=output)
    assert "# order_paymentevent: " in output.getvalue()

    entries = output.getvalue().partition("--dry-run` first.")[2]
    settings.RETENTION = ast.literal_eval("{" + entries + "}")
    prune()

    assert column(Session) == set()
    assert [column(model) for model in shop] == before
    with pytest.raises(InvalidPaymentEvent):
        EventHandler().handle_payment_event(*payment)
