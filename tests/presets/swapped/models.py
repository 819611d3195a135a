"""Replacements for the packages' swappable models."""

from auditlog.models import AbstractLogEntry
from oauth2_provider import models as oauth


class Bearer(oauth.AbstractAccessToken):
    pass


class Renewal(oauth.AbstractRefreshToken):
    pass


class Identity(oauth.AbstractIDToken):
    pass


class Code(oauth.AbstractGrant):
    pass


class DeviceCode(oauth.AbstractDeviceGrant):
    pass


class Trail(AbstractLogEntry):
    pass
