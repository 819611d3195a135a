from itertools import permutations

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.test import RequestFactory
from oauth2_provider import models as oauth
from oauth2_provider.settings import oauth2_settings
from oauth2_provider.views import TokenView

from django_retention import prune
from tests.presets.helpers import ago, column, command, keys_of, left_by, overwrite

AccessToken = oauth.get_access_token_model()
RefreshToken = oauth.get_refresh_token_model()
IDToken = oauth.get_id_token_model()
Grant = oauth.get_grant_model()
DeviceGrant = oauth.get_device_grant_model()
TABLES = [AccessToken, RefreshToken, IDToken, Grant]
TOKEN_KEYS = ["id_token", "access_token", "refresh_token"]
DAY = 24 * 60 * 60


@pytest.fixture
def configure(monkeypatch):
    def apply(**values):
        for name, value in values.items():
            monkeypatch.setattr(oauth2_settings, f"REFRESH_TOKEN_{name}", value)

    return apply


@pytest.fixture
def owner(user):
    application = oauth.get_application_model().objects.create(
        client_id="app", client_type="public", authorization_grant_type="password"
    )
    return {"user": user, "application": application}


def sign_in(owner, name, expired_days_ago):
    """The three tokens of a sign-in, returning the refresh token."""
    expires = ago(expired_days_ago)
    identity = IDToken.objects.create(expires=expires, **owner)
    access = AccessToken.objects.create(
        token=name, expires=expires, id_token=identity, scope="read", **owner
    )
    refresh = RefreshToken.objects.create(
        token=name, access_token=access, token_family=identity.jti, **owner
    )
    return overwrite(refresh, created=ago(400), updated=ago(400))


def exchange(refresh_token):
    form = {"grant_type": "refresh_token", "refresh_token": refresh_token, "client_id": "app"}
    return TokenView.as_view()(RequestFactory().post("/token/", form)).status_code


@pytest.mark.parametrize(
    ("options", "refresh_tokens_left"),
    [
        ({}, {"active", "idle", "dormant"}),
        ({"EXPIRE_SECONDS": 30 * DAY}, {"active", "idle"}),
        ({"GRACE_PERIOD_SECONDS": 600}, {"active", "idle", "dormant", "just revoked"}),
        ({"REUSE_PROTECTION": True}, {"active", "idle", "dormant", "just revoked", "revoked"}),
        (
            {"REUSE_PROTECTION": True, "EXPIRE_SECONDS": 30 * DAY},
            {"active", "idle", "just revoked"},
        ),
    ],
)
def test_tokens_go_as_under_cleartokens(prune_at, owner, configure, options, refresh_tokens_left):
    configure(**options)
    for name, days in (("active", -1), ("idle", 10), ("dormant", 60)):
        sign_in(owner, name, days)
    for name, when in (("just revoked", ago(minutes=1)), ("revoked", ago(60))):
        token = sign_in(owner, name, 60)
        token.revoke()
        overwrite(token, revoked=when, updated=when)
    sign_in(owner, "orphan", 5).access_token.delete()
    for days in (1, -1):
        AccessToken.objects.create(token=f"alone {days}", expires=ago(days), **owner)
        IDToken.objects.create(expires=ago(days), **owner)
        Grant.objects.create(code=str(days), expires=ago(days), **owner)
    expected = left_by(command("cleartokens"), TABLES)

    prune_at("0s", "oauth2_provider", "grant", *TOKEN_KEYS)

    assert keys_of(TABLES) == expected
    assert column(RefreshToken, "token") == refresh_tokens_left


def test_a_client_away_for_a_year_can_still_refresh(prune_at, owner):
    sign_in(owner, "away", 365)

    results = prune_at("30d", "oauth2_provider", *TOKEN_KEYS)

    assert sum(result.deleted for result in results) == 0
    assert sum(result.skipped for result in results) == 2
    assert exchange("away") == 200


def test_an_expired_id_token_never_takes_a_valid_access_token(prune_at, owner):
    identity = IDToken.objects.create(expires=ago(100), **owner)
    AccessToken.objects.create(token="valid", expires=ago(-1), id_token=identity, **owner)

    prune_at("0s", "oauth2_provider", "id_token")

    assert column(AccessToken, "token") == {"valid"}
    assert column(IDToken) == {identity.pk}


def test_a_replay_is_still_detected(prune_at, owner, configure):
    configure(REUSE_PROTECTION=True)
    stolen = sign_in(owner, "stolen", 1)
    assert exchange("stolen") == 200
    overwrite(stolen, revoked=ago(100), updated=ago(100))

    prune_at("0s", "oauth2_provider", *TOKEN_KEYS)

    assert RefreshToken.objects.filter(revoked=None).count() == 1
    assert exchange("stolen") == 400
    assert RefreshToken.objects.filter(revoked=None).count() == 0


def test_the_successor_of_a_pruned_refresh_token_still_works(prune_at, owner):
    first = sign_in(owner, "first", 1)
    assert exchange("first") == 200
    overwrite(first, revoked=ago(100), updated=ago(100))

    prune_at("30d", "oauth2_provider", *TOKEN_KEYS)

    assert AccessToken.objects.get().source_refresh_token is None
    assert exchange(RefreshToken.objects.get().token) == 200


def test_one_call_removes_a_lapsed_sign_in_in_any_order_of_policies(prune_at, owner, configure):
    configure(EXPIRE_SECONDS=30 * DAY)
    for keys in permutations(TOKEN_KEYS):
        sign_in(owner, "lapsed", 60)

        prune_at("0s", "oauth2_provider", *keys)

        assert not any(keys_of(TABLES).values()), keys


def test_device_grants_go_once_expired(prune_at):
    for code, days in (("expired", 1), ("pending", -1)):
        DeviceGrant.objects.create(device_code=code, expires=ago(days))

    prune_at("0s", "oauth2_provider", "device_grant")

    assert column(DeviceGrant, "device_code") == {"pending"}


def test_naming_the_model_and_its_anchor_keeps_the_protection(owner):
    sign_in(owner, "away", 365)
    AccessToken.objects.create(token="alone", expires=ago(365), **owner)
    app_label, name = AccessToken._meta.label.split(".")

    prune(retention={app_label: {name: {"max_age": "1d", "anchor": "expires"}}})

    assert column(AccessToken, "token") == {"away"}


def test_a_release_with_other_rules_is_refused(owner, monkeypatch):
    monkeypatch.delattr(oauth, "refresh_token_expire_timedelta")
    sign_in(owner, "orphan", 5).access_token.delete()

    with pytest.raises(ImproperlyConfigured, match="HINT: Upgrade"):
        prune(retention={"oauth2_provider": {"refresh_token": {"max_age": "1d"}}})

    assert column(RefreshToken, "token") == {"orphan"}
