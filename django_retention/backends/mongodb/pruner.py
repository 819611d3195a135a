"""Row batches on MongoDB."""

from collections import Counter

from django_retention.backends.base import Batch
from django_retention.backends.mongodb.store import MongoStore
from django_retention.backends.rows.pruner import RowPruner
from django_retention.backends.rows.store import Key, Span


class MongoPruner(RowPruner):
    store: MongoStore

    def _delete_directly(self, rows: Span | list[Key], limit: int) -> Batch:
        """A list of keys cannot pass the limit, so this needs no transaction to undo it."""
        if self._rehearsal:
            return super()._delete_directly(rows, limit)
        deleted = self.store.delete_expired(rows)
        self._grow(self._most_parents)
        self._candidates.note(missed=int(not deleted))
        return Batch(parents=deleted, deleted=+Counter({self.plan.graph.root: deleted}))
