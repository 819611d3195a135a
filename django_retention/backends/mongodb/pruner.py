"""Row batches on MongoDB."""

import math
from collections import Counter
from threading import Event

from django_retention.backends.base import Batch, Outlook
from django_retention.backends.mongodb.store import MongoStore
from django_retention.backends.rows.pruner import RowPruner
from django_retention.backends.rows.store import Key, Span
from django_retention.plan.expiry import undated_notice


class MongoPruner(RowPruner):
    store: MongoStore
    _searched_for_undated = False

    def verify(self) -> None:
        super().verify()
        if self.store.indexed:
            self._note_undated()

    def ensure_indexes(self, cancel: Event) -> bool:
        complete = super().ensure_indexes(cancel)
        if self.store.indexed:
            self._note_undated()
        return complete

    def look(self, limit: int) -> Outlook:
        outlook = super().look(limit)
        # Without an index the search reads the collection, so it waits until the work is done.
        if outlook in {Outlook.FINISHED, Outlook.LOCKED}:
            self._note_undated()
        return outlook

    def _note_undated(self) -> None:
        if not self._searched_for_undated and self.store.has_undated():
            self.notices.append(undated_notice(self.plan.policy))
        self._searched_for_undated = True

    def _delete_directly(self, rows: Span | list[Key], limit: int) -> Batch:
        """A list of keys cannot pass the limit, so this needs no transaction to undo it."""
        if self._rehearsal:
            return super()._delete_directly(rows, limit)
        deleted = self.store.delete_expired(rows)
        self._capacity.grow(math.inf)
        self._candidates.note(missed=int(not deleted))
        return Batch(parents=deleted, deleted=+Counter({self.plan.graph.root: deleted}))
