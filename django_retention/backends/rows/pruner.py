"""Row batches: one statement where that is enough, and locked units where it is not."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from threading import Event

from django.utils.translation import gettext as _

from django_retention.backends.base import Batch, Busy, Estimate, Outlook, Pruner
from django_retention.backends.rehearsal import Rehearsal
from django_retention.backends.rows.candidates import Candidates
from django_retention.backends.rows.claiming import Claim, delete_units, rehearse_units, screen
from django_retention.backends.rows.collector import Collector
from django_retention.backends.rows.receivers import MOST_LOADED
from django_retention.backends.rows.store import (
    Key,
    Lock,
    NotAsFound,
    Referenced,
    Span,
    Store,
    as_found,
)
from django_retention.backends.rows.units import TooMany
from django_retention.backends.rows.walk import Walk
from django_retention.config.policies import LARGEST_BATCH
from django_retention.plan.plans import Guard, Plan

MOST_DESCENDANTS = 50_000
SPANS_BEFORE_CHOOSING_ORDER = 3  # so that a short call never pays for the question


class RowPruner(Pruner):
    def __init__(self, plan: Plan, store: Store, rehearsal: Rehearsal | None) -> None:
        super().__init__(plan)
        self.store = store
        store.rehearsing = rehearsal is not None
        self._rehearsal = rehearsal
        self._tracked = rehearsal is not None and rehearsal.tracks(plan.alias, plan.graph.root)
        self._candidates = Candidates(store, repeats=rehearsal is None or self._tracked)
        self._guards = plan.guards
        self._contended = False
        self._spans_deleted = 0
        self._order_chosen = self._in_storage_order = False
        self._most_parents = MOST_LOADED if plan.receivers else LARGEST_BATCH
        self._parents_that_fit = self._most_parents

    @property
    def path(self) -> str:
        if self.plan.receivers:
            labels = ", ".join(table.label for table in self.plan.receivers)
            return _("Units, loading %s for delete receivers.") % labels
        if self.plan.graph.edges:
            return _("Units, as set-based deletes: other tables refer to this one.")
        if self._needs_units:
            return _("Locked batches: each row is checked or kept before it goes.")
        return _("Fast path: one statement for each batch, since nothing depends on these rows.")

    @property
    def skipped(self) -> Counter[str]:
        return self._candidates.skipped

    @property
    def _needs_units(self) -> bool:
        keeps = any(not keeper.deletes_directly for keeper in self.keepers)
        involved = self.plan.graph.edges or self.plan.receivers or self._guards or keeps
        return bool(involved) or not self.store.self_contained

    @property
    def _direct(self) -> bool:
        return not (self._needs_units or self._contended or self._tracked)

    def verify(self) -> None:
        self.notices += self.store.verify()

    def is_idle(self) -> bool:
        if self.plan.policy.delete_files:  # a crash may have left files to remove
            return False
        with self.store.session():
            return self.store.is_idle()

    def ensure_indexes(self, cancel: Event) -> bool:
        missing = self.store.ensure_indexes(cancel)
        self.notices += missing
        return not missing

    def estimate(self) -> Estimate:
        return self.store.estimate()

    @contextmanager
    def session(self) -> Iterator[None]:
        if self._rehearsal:
            yield
            return
        for keeper in self.keepers:
            keeper.resume()
        with self.store.session():
            yield
        for keeper in self.keepers:
            keeper.finish()

    def hold(self, guards: Sequence[Guard]) -> None:
        here = [guard for guard in guards if guard.table in self.plan.graph.tables]
        if any(guard not in here for guard in self._guards[len(self.plan.guards) :]):
            self.rewind()
        self._guards = (*self.plan.guards, *here)

    def rewind(self) -> None:
        self._candidates.rewind()

    def share(self) -> Callable[[Pruner], None]:
        if self._direct:
            self._choose_order()
        walk = Walk(indexed=self.store.indexed)

        def join(other: Pruner) -> None:
            assert isinstance(other, RowPruner)
            if self._in_storage_order:
                other._take_storage_order()
            other._order_chosen = True
            other._candidates = Candidates(other.store, repeats=False, walk=walk)

        return join

    def look(self, limit: int) -> Outlook:
        # Under a filter a range can span very many rows that stay, all read inside the transaction.
        dense = self._rehearsal is not None or (
            self.store.deletes_spans and not self.plan.expiry.filter
        )
        spans = self._direct and dense and not self.full_batches
        if not self._order_chosen and self._spans_deleted >= SPANS_BEFORE_CHOOSING_ORDER:
            self._choose_order()
        limit = min(limit, self._parents_that_fit)
        return self._candidates.look(limit, spans=spans, screen=self._screen)

    def delete(self, limit: int, allowance: int | None) -> Batch:
        limit = min(limit, self._parents_that_fit)
        span = self._candidates.take_span(limit if self._direct else 0)
        keys = [] if span else self._candidates.take_keys(limit)
        if not span and not keys:
            return Batch()
        try:
            batch = (
                self._delete_directly(span or keys, limit) if self._direct else self._units(keys)
            )
        except (Busy, Referenced, TooMany, NotAsFound) as setback:
            self._recover(setback, span or keys)
            if isinstance(setback, Busy):
                raise
            return Batch()
        self._candidates.note(deleted=batch.parents)
        self._spans_deleted += span is not None
        return replace(batch, seconds_exclusive=self.store.seconds_exclusive)

    def _choose_order(self) -> None:
        if not self._rehearsal and self.store.is_scattered():
            self._take_storage_order()
        self._order_chosen = True

    def _take_storage_order(self) -> None:
        self.store, self._in_storage_order = self.store.in_storage_order(), True
        self._candidates.store = self.store
        self.rewind()

    def _recover(self, setback: Exception, rows: Span | list[Key]) -> None:
        """Try again with more care, then with fewer parents, down to the one that is at fault."""
        if isinstance(rows, Span) or not (self._contended or isinstance(setback, TooMany)):
            self._contended = True
        elif len(rows) > 1:
            self._parents_that_fit = max(len(rows) // (4 if isinstance(setback, TooMany) else 2), 1)
        elif isinstance(setback, Referenced):
            self._candidates.note(skipped=[_("a foreign key in the database")])
            return
        else:
            self._candidates.note(locked=1)
            return
        self._candidates.give_back(rows)

    def _delete_directly(self, rows: Span | list[Key], limit: int) -> Batch:
        if self._rehearsal:
            deleted = self.store.count_span(rows) if isinstance(rows, Span) else len(rows)
            deleted = min(deleted, limit)
        elif self.keepers:  # only an archive comes this way, and it comes alone
            with self.store.transaction(durable=False):
                deleted = as_found(self.keepers[0].delete_expired(self.store, rows, limit), limit)
        else:
            deleted = self.store.commit_delete(rows, limit)
        self._grow(self._most_parents)
        return Batch(parents=deleted, deleted=Counter({self.plan.graph.root: deleted}))

    def _grow(self, fit: float) -> None:
        self._parents_that_fit = int(
            max(1, min(fit, 2 * self._parents_that_fit, self._most_parents))
        )

    def _collector(self) -> Collector:
        return Collector(
            plan=self.plan,
            store=self.store,
            guards=self._guards,
            rehearsal=self._rehearsal,
            most_descendants=MOST_LOADED if self.plan.receivers else MOST_DESCENDANTS,
        )

    def _locking_collector(self) -> Collector:
        """Under contention it passes over units with a locked row, which takes more reading."""
        return replace(
            self._collector(),
            lock=Lock.OR_SKIP if self._contended else Lock.OR_FAIL,
            reads_every_row=self._contended or bool(self.keepers),
        )

    def _screen(self, keys: Sequence[Key]) -> tuple[list[Key], dict[Key, str]]:
        """Set protected rows aside without locking them, so that they use up no batch."""
        if keys and (self._guards or self.plan.graph.protectors or self._tracked):
            return screen(self._collector(), keys)
        return list(keys), {}

    def _units(self, keys: list[Key]) -> Batch:
        if self._rehearsal:
            claim, batch = rehearse_units(self._collector(), keys)
        else:
            claim, batch = self._commit_units(self._locking_collector(), keys)
            self._contended = claim.locked > 0
            missed = len(keys) - batch.parents - len(claim.kept) - claim.locked
            self._candidates.note(skipped=claim.kept.values(), locked=claim.locked, missed=missed)
        if batch.parents:
            room = self._collector().most_descendants * 0.8
            self._grow(room * batch.parents / (claim.units.descendants + 1))
        return batch

    def _commit_units(self, collector: Collector, keys: list[Key]) -> tuple[Claim, Batch]:
        return delete_units(collector, keys, self.keepers)
