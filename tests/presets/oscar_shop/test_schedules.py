"""Orders and baskets under a real schedule, on django-oscar's own models."""

from datetime import UTC, datetime

import pytest
import time_machine
from oscar.apps.basket.models import Basket
from oscar.apps.basket.models import Line as BasketLine
from oscar.apps.order.models import Line, Order, ShippingAddress
from oscar.test import factories

from django_retention import prune
from tests.presets.helpers import ago, column

pytestmark = pytest.mark.django_db

WITH_AN_ORDER = """
    CommunicationEvent Line LineAttribute LinePrice OrderDiscount OrderLineDiscount OrderNote
    OrderStatusChange PaymentEvent PaymentEventQuantity ShippingEvent ShippingEventQuantity
    Surcharge
"""
ORDERS = {
    "Order": [
        {
            "name": "contact",
            "max_age": "2y",
            "anchor": "date_placed",
            "anonymize": {"guest_email": ""},
        },
        {
            "name": "books",
            "max_age": "10y",
            "counted_from": "year_end",
            "anchor": "date_placed",
            "cascade": [
                *(f"order.{name}" for name in WITH_AN_ORDER.split()),
                "payment.Source",
                "payment.Transaction",
                "voucher.VoucherApplication",
            ],
            "orphans": ["shipping_address", "billing_address"],
        },
    ],
    "ShippingAddress": {
        "max_age": "2y",
        "anchor": "order__date_placed",
        "anonymize": {"first_name": "", "last_name": "", "search_text": ""},
    },
}
BASKETS = {
    "Basket": {
        "max_age": "30d",
        "anchor": ["lines__date_updated", "date_created"],
        "filter": {"status": "Open"},
        "cascade": ["basket.Line", "basket.LineAttribute"],
    }
}


def test_orders_are_anonymised_and_then_go_with_their_address(settings):
    def place(moment, address):
        with time_machine.travel(moment):
            return factories.create_order(guest_email="a@example.com", shipping_address=address).pk

    year = ago(0).year
    alone, shared, moved = factories.ShippingAddressFactory.create_batch(3, last_name="Name")
    place(datetime(year - 11, 12, 30, tzinfo=UTC), alone)
    place(datetime(year - 11, 1, 2, tzinfo=UTC), shared)
    booked, recent = place(datetime(year - 10, 1, 1, 1, tzinfo=UTC), moved), place(ago(9), shared)
    settings.RETENTION = {"order": ORDERS}

    assert all(result.done for result in prune())

    assert dict(Order.objects.values_list("pk", "guest_email")) == {
        booked: "",
        recent: "a@example.com",
    }
    assert column(Line, "order") == {booked, recent}
    assert dict(ShippingAddress.objects.values_list("pk", "last_name")) == {
        shared.pk: "Name",
        moved.pk: "",
    }
    assert ShippingAddress.objects.get(pk=moved.pk).search_text == ""


def test_baskets_go_a_month_after_their_newest_line_changed(settings):
    def fill(created, *added):
        with time_machine.travel(ago(created)):
            basket = factories.create_basket(empty=True)
        for days in added:
            with time_machine.travel(ago(days)):
                basket.add_product(factories.create_product(num_in_stock=9, price=5))
        return basket.pk

    fill(99)
    fill(99, 90, 40)
    staying = {fill(9), fill(99, 90, 9)}
    settings.RETENTION = {"basket": BASKETS}

    prune()

    assert column(Basket) == staying
    assert BasketLine.objects.count() == 2
