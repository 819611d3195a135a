from datetime import timedelta

import pytest
from rest_framework_simplejwt import settings as jwt_settings
from rest_framework_simplejwt.exceptions import TokenError
from rest_framework_simplejwt.serializers import TokenRefreshSlidingSerializer
from rest_framework_simplejwt.state import token_backend
from rest_framework_simplejwt.token_blacklist.models import BlacklistedToken, OutstandingToken
from rest_framework_simplejwt.tokens import RefreshToken, SlidingToken

from tests.presets.helpers import column, command, keys_of, left_by

TABLES = [OutstandingToken, BlacklistedToken]


def blacklisted(**expires_in):
    token = RefreshToken()
    token.set_exp(lifetime=timedelta(**expires_in))
    token.blacklist()
    return token


def assert_still_blacklisted(token):
    with pytest.raises(TokenError, match="blacklisted"):
        type(token)(str(token))


def test_tokens_go_as_under_flushexpiredtokens(prune_at, user):
    blacklisted(seconds=-5)
    expired = RefreshToken()
    expired.set_exp(lifetime=timedelta(days=-3))
    expired.outstand()
    valid, revoked = RefreshToken.for_user(user), blacklisted(minutes=5)
    expected = left_by(command("flushexpiredtokens"), TABLES)

    prune_at("0s", "token_blacklist", "outstanding_token")

    assert keys_of(TABLES) == expected
    assert column(OutstandingToken, "jti") == {valid["jti"], revoked["jti"]}
    assert_still_blacklisted(revoked)


def test_a_token_within_the_leeway_stays_blacklisted(prune_at, monkeypatch):
    monkeypatch.setattr(token_backend, "leeway", 600)
    within = blacklisted(minutes=-5)
    blacklisted(minutes=-15)

    prune_at("0s", "token_blacklist", "outstanding_token")

    assert column(OutstandingToken, "jti") == {within["jti"]}
    assert_still_blacklisted(within)


def test_a_refreshed_sliding_token_stays_blacklisted(prune_at, user, monkeypatch):
    monkeypatch.setattr(jwt_settings.api_settings, "AUTH_TOKEN_CLASSES", [SlidingToken])
    first = SlidingToken.for_user(user)
    refresh = TokenRefreshSlidingSerializer(data={"token": str(first)})
    refresh.is_valid(raise_exception=True)
    refreshed = SlidingToken(refresh.validated_data["token"])
    refreshed.blacklist()
    # Refreshing left the first expiry in the row. It has now passed.
    OutstandingToken.objects.update(expires_at=first.current_time - timedelta(hours=23))
    blacklisted(hours=-25)

    prune_at("0s", "token_blacklist", "outstanding_token")

    assert column(OutstandingToken, "jti") == {first["jti"]}
    assert_still_blacklisted(refreshed)


def test_without_use_tz_a_token_stays_blacklisted_east_of_utc(prune_at, settings):
    settings.USE_TZ = False
    settings.TIME_ZONE = "Asia/Tokyo"
    revoked = blacklisted(hours=1)
    blacklisted(hours=-1)

    prune_at("0s", "token_blacklist", "outstanding_token")

    assert column(OutstandingToken, "jti") == {revoked["jti"]}
    assert_still_blacklisted(revoked)
