"""Sends Mastra's models to the aliases of its stores. Safe to import from settings."""

from collections.abc import Mapping
from functools import cached_property

from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Model
from django.utils.translation import gettext as _

from django_retention.config.names import fold, suggest
from django_retention.config.registry import declarations

APP_LABEL = "mastra"


class MastraRouter:
    """Everything goes to `alias`, but for the domains and `domain.key`s in `elsewhere`."""

    def __init__(self, alias: str = "mastra", elsewhere: Mapping[str, str] | None = None) -> None:
        self.alias = alias
        self.elsewhere = elsewhere or {}

    def db_for_write(self, model: type[Model], **hints: object) -> str | None:
        meta = (model._meta.concrete_model or model)._meta
        return self._aliases[meta.label] if meta.app_label == APP_LABEL else None

    db_for_read = db_for_write

    def allow_migrate(self, db: str, app_label: str, **hints: object) -> bool | None:
        if app_label == APP_LABEL:
            return False
        # Django checks every model against each database it may migrate to, and MongoDB fails the
        # check on the first integer key.
        is_store = db != DEFAULT_DB_ALIAS and db in (self.alias, *self.elsewhere.values())
        return False if is_store and connections[db].vendor == "mongodb" else None

    @cached_property
    def _aliases(self) -> dict[str, str]:
        # A table under two keys lives where its first key does, and a cascade with its parent.
        names: dict[str, tuple[str, str]] = {}
        for each in declarations.values():
            if each.model._meta.app_label == APP_LABEL:
                for label in (each.model._meta.label, *each.cascade):
                    names.setdefault(label, (f"{each.domain}.{each.key}", each.domain))
        known = {name for pair in names.values() for name in pair}
        for name in self.elsewhere:
            if fold(name) not in map(fold, known):
                message = _("MastraRouter cannot route `%s`.") % name
                raise ImproperlyConfigured(f"{message} {suggest(name, known)}")
        elsewhere = {fold(name): alias for name, alias in self.elsewhere.items()}
        return {
            label: elsewhere.get(fold(key), elsewhere.get(fold(domain), self.alias))
            for label, (key, domain) in names.items()
        }
