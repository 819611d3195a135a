"""Sends Django's delete signals for a batch, in bounded memory."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.db import DatabaseError
from django.db.models import Model, signals
from django.db.models.signals import ModelSignal
from django.utils.translation import gettext as _

from django_retention.backends.base import Busy
from django_retention.backends.rows.store import Key
from django_retention.backends.rows.units import Units
from django_retention.plan.graph import Table
from django_retention.plan.plans import Plan

CHUNK = 1000
# Parents in a batch with receivers, and their descendants. Only one huge unit has more.
MOST_LOADED = 10_000


class ReceiverError(Exception):
    pass


class Receivers:
    """Every `pre_delete` is sent before any row goes, and `post_delete` gets the same instance."""

    def __init__(self, plan: Plan, units: Units) -> None:
        self._plan = plan
        self._units = units
        self._store = units.store
        self._kept: dict[tuple[Table, Key], list[Model]] = {}

    def before(self, layers: Sequence[tuple[Table, Sequence[Key]]]) -> None:
        room = 2 * MOST_LOADED
        for table, keys in reversed(layers):
            for chunk in self.chunks(table, keys) if table in self._plan.receivers else ():
                instances = self._load(table, chunk)
                self._send(signals.pre_delete, table, instances)
                if (room := room - len(chunk)) >= 0:
                    self._kept[table, chunk[0]] = instances

    def chunks(self, table: Table, keys: Sequence[Key]) -> Iterator[Sequence[Key]]:
        size = CHUNK if table in self._plan.receivers else max(len(keys), 1)
        return (keys[start : start + size] for start in range(0, len(keys), size))

    def instances(self, table: Table, chunk: Sequence[Key]) -> list[Model]:
        """To be asked before the chunk is deleted, for `after`."""
        if table not in self._plan.receivers:
            return []
        return self._kept.pop((table, chunk[0]), None) or self._load(table, chunk)

    def after(self, table: Table, instances: Sequence[Model]) -> None:
        self._send(signals.post_delete, table, instances)

    def check_nothing_undone(self) -> None:
        """A batch that came back unnoticed would be counted, and found again, for ever."""
        if not self._plan.receivers:
            return
        try:
            # This fails if a receiver has swallowed an error that spoilt the transaction.
            back = self._store.expired(self._units.parents)
        except DatabaseError as error:
            message = _("A delete receiver broke the transaction, so its batch was undone: %s")
            raise ReceiverError(message % error) from error
        if back:
            raise ReceiverError(_("A delete receiver put a row back, so its batch was undone."))

    def _load(self, table: Table, keys: Sequence[Key]) -> list[Model]:
        match = self._store.by_key(table, keys)
        return list(self._store.queryset(self._plan.receivers[table], match))

    def _send(self, signal: ModelSignal, table: Table, instances: Sequence[Any]) -> None:
        if not instances:
            return
        root = self._store.by_key(self._plan.graph.root, self._units.parents[:CHUNK])
        origin = self._store.queryset(self._plan.policy.model, root)
        sender, alias = self._plan.receivers[table], self._plan.alias
        try:
            with self._store.translating_errors():
                for instance in instances:
                    signal.send(sender=sender, instance=instance, using=alias, origin=origin)
        except Busy:
            raise
        except Exception as error:
            message = _("A delete receiver of %(model)s raised %(error)r; its batch was undone.")
            raise ReceiverError(message % {"model": table.label, "error": error}) from error
