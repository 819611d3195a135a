"""The actions that give rows new values, and those that count them for a dry run."""

from django.utils.translation import gettext as _

from django_retention.config.errors import listing
from django_retention.plan.plans import Plan
from django_retention.rows.actions import DirectAction, DirectCount, UnitAction, UnitWrite
from django_retention.rows.base import Batch
from django_retention.rows.collector import Claim, Collector
from django_retention.rows.store import Key, Span, Store, as_found
from django_retention.rows.units import Units


class Anonymizing:
    plan: Plan

    @property
    def description(self) -> str:
        fields = listing(field.name for field in self.plan.policy.anonymize)
        return _("Gives %s new values. The rows stay.") % fields

    def _batch(self, count: int) -> Batch:
        return Batch(parents=count, anonymized=count)


class DirectAnonymize(Anonymizing, DirectAction):
    def takes_spans(self, store: Store) -> bool:
        # Otherwise a range can span very many rows that are done.
        return store.indexes_pending and super().takes_spans(store)

    def _run(self, store: Store, rows: Span | list[Key], limit: int) -> int:
        with store.transaction(durable=False):
            return as_found(store.anonymize_expired(rows), limit)


class DirectAnonymizeCount(Anonymizing, DirectCount):
    pass


class LockedAnonymize(Anonymizing, UnitWrite):
    def _write(self, units: Units) -> Batch:
        for hook in self.hooks:
            hook.before_anonymize(units.store, units.parents)
        return self._batch(units.store.anonymize(units.parents))


class LockedAnonymizeCount(Anonymizing, UnitAction):
    def _run(self, collector: Collector, keys: list[Key]) -> tuple[Claim, Batch]:
        units = collector.unlocked().collect(keys)
        return Claim(units), self._batch(len(units.parents))
