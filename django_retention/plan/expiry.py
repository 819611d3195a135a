"""The one definition of "expired". The delete, the dry run and the status all use it."""

import math
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from django.conf import settings
from django.db import connections
from django.db.models import DateTimeField, Q
from django.utils import timezone
from django.utils.translation import gettext as _

from django_retention.config.anchors import value_field
from django_retention.config.faults import Code, Refusal
from django_retention.config.filters import resolve_filter
from django_retention.config.policies import Policy

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EPOCH_UNITS = {"s": timedelta(seconds=1), "ms": timedelta(milliseconds=1)}
# March 1973 to the year 5138: one thousandfold, so that no value fits both units.
PLAUSIBLE_EPOCHS = {"s": (10**8, 10**11), "ms": (10**11, 10**14)}
TOLERATED_SKEW = timedelta(minutes=5)


class ClockError(Exception):
    pass


class Expiry(NamedTuple):
    cutoff: datetime
    bound: datetime | date | int  # the cutoff as a value of the anchor field
    age: Q
    filter: Q
    misfits: tuple[Q, ...]  # epoch values that cannot be in the policy's unit

    @property
    def condition(self) -> Q:
        return self.age & self.filter


def current_time() -> datetime:
    now = timezone.now()
    if timezone.is_naive(now):
        now = timezone.make_aware(now, timezone.get_default_timezone())
    return now.astimezone(UTC)


def check_host_clock(policy: Policy, ahead: timedelta) -> None:
    """The cutoff allows for a clock that is ahead. A function that reads it does not."""
    sources = policy.filter, policy.declaration.filter, policy.declaration.protect
    if ahead > TOLERATED_SKEW and any(callable(each) or isinstance(each, str) for each in sources):
        message = _(
            "This host's clock is %s ahead of the database's, which would mislead a filter "
            "function that reads it. Correct the clock that is wrong."
        )
        raise ClockError(message % timedelta(seconds=round(ahead.total_seconds())))


def expiry_of(policy: Policy, now: datetime) -> Expiry:
    cutoff = now.astimezone(UTC) - policy.max_age
    bound = anchor_value(policy, cutoff)
    anchor = policy.anchor.name
    age = Q((f"{anchor}__lt", bound))
    condition = Q()
    for source in (policy.declaration.filter, policy.filter):
        if source is not None:
            condition &= resolve_filter(policy.model, source)
    misfits: tuple[Q, ...] = ()
    if policy.epoch:
        lowest, highest = PLAUSIBLE_EPOCHS[policy.epoch]
        age &= Q((f"{anchor}__gte", lowest))
        misfits = Q((f"{anchor}__lt", lowest)), Q((f"{anchor}__gte", highest))
    return Expiry(cutoff=cutoff, bound=bound, age=age, filter=condition, misfits=misfits)


def anchor_value(policy: Policy, moment: datetime) -> datetime | date | int:
    """The highest anchor value below which every row is surely older than `moment`."""
    if policy.epoch:
        return (moment - EPOCH) // EPOCH_UNITS[policy.epoch]
    local = moment.astimezone(timezone.get_default_timezone())
    if not isinstance(value_field(policy.anchor), DateTimeField):
        return local.date()
    if not settings.USE_TZ:
        return local.replace(tzinfo=None) - _about_to_repeat(local)
    connection = connections[policy.alias]
    if connection.features.supports_timezones:
        return moment
    return moment - _about_to_repeat(moment.astimezone(connection.timezone))


def _about_to_repeat(local: datetime) -> timedelta:
    """When clocks are about to go back, earlier wall times will occur again, on younger rows."""
    return local.replace(fold=1).astimezone(UTC) - local.astimezone(UTC)


def anchor_moment(policy: Policy, value: datetime | date | float) -> datetime:
    """When a row with this anchor value began to age."""
    zone = timezone.get_default_timezone()
    if isinstance(value, datetime):
        return value if timezone.is_aware(value) else value.replace(tzinfo=zone)
    if isinstance(value, date):
        return datetime.combine(value + timedelta(days=1), datetime.min.time(), zone)
    return EPOCH + math.floor(value) * EPOCH_UNITS[policy.epoch or "s"]


def misfit_refusal(policy: Policy, value: object) -> Refusal:
    message = _("`%(anchor)s` holds %(value)s, which is no time after 1973 in `%(epoch)s`.")
    names = {"anchor": policy.anchor.name, "value": value, "epoch": policy.epoch}
    hint = _("Correct `epoch`, or leave such rows out with a `filter`.")
    return Refusal(Code.ANCHOR, message % names, hint)
