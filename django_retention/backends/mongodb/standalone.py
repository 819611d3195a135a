"""Units on a server without transactions. A parent that survives never loses a child."""

from collections import deque
from collections.abc import Callable
from functools import cached_property

from django.utils.translation import gettext as _

from django_retention.backends.base import Batch, FailedAfterCommit, Outlook
from django_retention.backends.mongodb.orphans import Note, Removal, unfinished
from django_retention.backends.mongodb.pruner import MongoPruner
from django_retention.backends.rows.claiming import Claim, claim_units
from django_retention.backends.rows.collector import Collector
from django_retention.backends.rows.receivers import ReceiverError, Receivers
from django_retention.backends.rows.store import Key
from django_retention.backends.rows.units import Units
from django_retention.config.faults import Code, Refusal


class StandalonePruner(MongoPruner):
    @property
    def path(self) -> str:
        if not self.plan.graph.edges:
            return super().path
        return _("Units, parents first, since a standalone MongoDB has no transactions.")

    @cached_property
    def _unfinished(self) -> deque[Note]:
        resumes = self.plan.graph.edges and not self._rehearsal
        return deque(unfinished(self.store) if resumes else ())

    def verify(self) -> None:
        super().verify()
        if self.plan.policy.archive or self.plan.policy.delete_files:
            raise Refusal(
                Code.DATABASE,
                _("`archive` and `delete_files` need transactions, and `%s` is standalone.")
                % self.plan.alias,
                _("Run MongoDB as a replica set. One member is enough."),
            )

    def is_idle(self) -> bool:
        # `_unfinished` may be read only under the lease, or it could be a live runner's.
        return not self.plan.graph.edges and super().is_idle()

    def look(self, limit: int) -> Outlook:
        return Outlook.READY if self._unfinished else super().look(limit)

    def delete(self, limit: int, allowance: int | None) -> Batch:
        if not self._unfinished:
            return super().delete(limit, allowance)
        removal = Removal(self.store, self._guards, notes=deque([self._unfinished[0]]))
        batch = _counting(removal, removal.finish)
        self._unfinished.popleft()
        return batch

    def _commit_units(self, collector: Collector, keys: list[Key]) -> tuple[Claim, Batch]:
        claim = claim_units(collector, keys)
        removal = Removal(self.store, self._guards)
        batch = _counting(removal, lambda: self._remove_top_down(claim.units, removal))
        return Claim(claim.units, claim.kept), batch  # nothing can be locked here

    def _remove_top_down(self, units: Units, removal: Removal) -> None:
        layers = [(table, list(units.rows[table])) for table in self.plan.graph.tables]
        receivers = Receivers(self.plan, units)
        receivers.before(layers)
        loaded = [
            (table, receivers.instances(table, chunk))
            for table, keys in layers
            if table in self.plan.receivers
            for chunk in receivers.chunks(table, keys)
        ]
        removal.remove_parents([units.rows[self.plan.graph.root][key] for key in units.parents])
        removal.finish()
        stayed = self.store.expired(units.parents) if loaded else []
        for table, instances in loaded:
            match = units.by_key(table)
            alive = {each.pk for each in self.store.queryset(self.plan.receivers[table], match)}
            try:
                receivers.after(table, [each for each in instances if each.pk not in alive])
            except ReceiverError as error:  # whose message says that the batch was undone
                raise error.__cause__ or error from None
        if loaded and set(self.store.expired(units.parents)).difference(stayed):
            # It would be found, deleted and counted again, for ever.
            raise ReceiverError(_("A delete receiver put a row back."))


def _counting(removal: Removal, work: Callable[[], None]) -> Batch:
    """Nothing can be undone, so what went before a failure is reported with it."""

    def batch() -> Batch:
        return Batch(parents=removal.parents, deleted=+removal.deleted, changed=removal.changed)

    try:
        work()
    except Exception as error:
        if removal.deleted.total():
            raise FailedAfterCommit(batch()) from error
        raise
    return batch()
