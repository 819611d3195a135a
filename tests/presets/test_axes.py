from datetime import timedelta

import pytest
from axes.conf import LockoutTier
from axes.handlers.proxy import AxesProxyHandler
from axes.models import AccessAttempt, AccessAttemptExpiration, AccessFailureLog, AccessLog
from django.test import RequestFactory

from tests.presets.helpers import ago, column, command, keys_of, left_by, overwrite

OLD, RECENT = "192.0.2.1", "192.0.2.2"


def ten_days(request):
    return timedelta(days=10)


def request_from(address):
    return RequestFactory().post("/login/", REMOTE_ADDR=address)


@pytest.fixture
def lock_out(settings):
    """Lock out one client 20 days ago and another 5 days ago."""

    def run():
        for address in (OLD, RECENT):
            for _ in range(settings.AXES_FAILURE_LIMIT):
                AxesProxyHandler.user_login_failed(None, {"username": "x"}, request_from(address))
        for address, days in ((OLD, 20), (RECENT, 5)):
            attempt = AccessAttempt.objects.get(ip_address=address)
            overwrite(attempt, attempt_time=ago(days))
            AccessAttemptExpiration.objects.filter(pk=attempt.pk).update(expires_at=ago(days - 10))

    return run


def locked_out():
    return {ip for ip in (OLD, RECENT) if AxesProxyHandler.is_locked(request_from(ip))}


@pytest.mark.parametrize(
    ("model", "key", "reset"),
    [
        (AccessLog, "access_log", "axes_reset_logs"),
        (AccessFailureLog, "access_failure_log", "axes_reset_failure_logs"),
    ],
)
def test_logs_go_as_under_their_reset_command(prune_at, model, key, reset):
    for days in (91, 89):
        overwrite(model.objects.create(username=str(days)), attempt_time=ago(days))
    expected = left_by(command(reset, "--age=90"), [model])

    prune_at("90d", "axes", key)

    assert keys_of([model]) == expected
    assert column(model, "username") == {"89"}


def test_without_a_cool_off_lockouts_are_for_good(prune_at, lock_out):
    lock_out()

    results = prune_at("1d", "axes", "access_attempt")

    assert locked_out() == {OLD, RECENT}
    assert results[-1].skipped == 2


@pytest.mark.parametrize(
    ("cool_off", "stores_expiry"),
    [(timedelta(days=10), False), (240, False), (240.0, True), (ten_days, True)],
)
def test_attempts_go_as_under_the_handlers_clean_up(
    prune_at, lock_out, settings, cool_off, stores_expiry
):
    settings.AXES_COOLOFF_TIME = cool_off
    settings.AXES_USE_ATTEMPT_EXPIRATION = stores_expiry
    lock_out()
    tables = [AccessAttempt, AccessAttemptExpiration]
    expected = left_by(AxesProxyHandler.get_implementation().clean_expired_user_attempts, tables)

    prune_at("1d", "axes", "access_attempt")

    assert keys_of(tables) == expected
    assert column(AccessAttempt, "ip_address") == locked_out() == {RECENT}


@pytest.mark.parametrize("cool_off", [ten_days, f"{__name__}.ten_days"])
def test_a_cool_off_that_depends_on_the_request_keeps_all(prune_at, lock_out, settings, cool_off):
    settings.AXES_COOLOFF_TIME = cool_off
    lock_out()

    prune_at("1d", "axes", "access_attempt")

    assert column(AccessAttempt, "ip_address") == {OLD, RECENT}


def test_the_longest_lockout_tier_counts(prune_at, lock_out, settings):
    settings.AXES_COOLOFF_TIME = 1
    settings.AXES_LOCKOUT_TIERS = [
        LockoutTier(failures=2, cooloff=timedelta(hours=2)),
        LockoutTier(failures=3, cooloff=timedelta(days=10)),
    ]
    lock_out()

    prune_at("1d", "axes", "access_attempt")

    assert column(AccessAttempt, "ip_address") == {RECENT}
