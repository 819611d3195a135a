"""Row batches: one statement where that is enough, and locked units where it is not."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from threading import Event

from django.utils.translation import gettext as _

from django_retention.backends.base import Batch, Busy, Estimate, FailedAfterCommit, Outlook, Pruner
from django_retention.backends.rehearsal import Rehearsal
from django_retention.backends.rows.candidates import Candidates
from django_retention.backends.rows.capacity import Capacity, too_large_label
from django_retention.backends.rows.claiming import (
    Claim,
    delete_units,
    exceeds_limit,
    rehearse_units,
    screen,
)
from django_retention.backends.rows.collector import Collector
from django_retention.backends.rows.receivers import MOST_BYTES, MOST_LOADED
from django_retention.backends.rows.store import (
    Key,
    Lock,
    Match,
    NotAsFound,
    Referenced,
    Span,
    Store,
    as_found,
)
from django_retention.backends.rows.units import TooMany
from django_retention.backends.rows.walk import Walk
from django_retention.config.policies import LARGEST_BATCH
from django_retention.plan.graph import Edge
from django_retention.plan.plans import Guard, Plan
from django_retention.plan.reads import Paths, paths_of, to_one_paths

MOST_DESCENDANTS = 50_000
MOST_NAMED = 20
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
        self._rows_read: list[Paths] | None = None
        self._released: deque[tuple[Edge, Match]] = deque()
        self._contended = False
        self._spans_deleted = 0
        self._order_chosen = self._in_storage_order = False
        self._capacity = Capacity(MOST_LOADED if plan.receivers else LARGEST_BATCH)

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
        if tuple(guards) != (before := self._guards[len(self.plan.guards) :]):
            if not set(before) <= set(guards):
                self.rewind()
            self._guards, self._rows_read = (*self.plan.guards, *guards), None

    def rewind(self) -> None:
        self._candidates.rewind()

    def share(self) -> Callable[[Pruner], None] | None:
        if self._to_lock():  # overlapping share locks could keep the application's update out
            return None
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
        spans = self._direct and dense and not (self.full_batches or self._capacity.too_large)
        if not self._order_chosen and self._spans_deleted >= SPANS_BEFORE_CHOOSING_ORDER:
            self._choose_order()
        while self._released:
            edge, match = self._released[0]
            free, _kept = self._screen(self._collector().parents_of(match))
            self._candidates.set_free(free, edge.label)
            self._released.popleft()
        limit = min(limit, self._capacity.parents)
        return self._candidates.look(limit, spans=spans, screen=self._screen)

    def delete(self, limit: int, allowance: int | None) -> Batch:
        limit = min(limit, self._capacity.parents)
        span = self._candidates.take_span(limit if self._direct else 0)
        keys = [] if span else self._candidates.take_keys(limit)
        if not span and not keys:
            return Batch()
        try:
            batch = (
                self._delete_directly(span or keys, limit) if self._direct else self._units(keys)
            )
        except FailedAfterCommit:
            raise
        except Exception as setback:
            if exceeds_limit(self.store, setback):
                self._halve(setback, span or keys, limit)
                return Batch()
            if not isinstance(setback, Busy | Referenced | TooMany | NotAsFound):
                raise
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
            parts = 4 if isinstance(setback, TooMany) else 2
            self._capacity.shrink(len(rows) // parts, lasting=False)
        elif isinstance(setback, Referenced):
            self._candidates.note(skipped=[_("a foreign key in the database")])
            return
        else:
            self._candidates.note(locked=1)
            return
        self._candidates.give_back(rows)

    def _halve(self, error: Exception, rows: Span | list[Key], limit: int) -> None:
        """The batch was more than the database allows. A lone parent is named and passed over."""
        if isinstance(rows, Span) or len(rows) > 1:
            size = limit if isinstance(rows, Span) else len(rows)
            self._capacity.shrink(size // 2, lasting=True)
            self._contended |= size == 1  # only a list of keys can name the row
            self._candidates.give_back(rows)
            return
        if not self._capacity.pass_over(rows[0]):
            raise error
        self._candidates.note(skipped=[too_large_label()])
        root, model = self.plan.graph.root, self.plan.policy.model
        keys = self.store.queryset(model, self.store.by_key(root, rows)).values_list(
            "pk", flat=True
        )
        message = _("%(model)s %(key)s stays, since deleting it exceeds a limit: %(error)s")
        cause = str(error).partition("\n")[0]
        for key in keys if len(self._capacity.too_large) <= MOST_NAMED else ():
            self.notices.append(message % {"model": root.label, "key": key, "error": cause})

    def _delete_directly(self, rows: Span | list[Key], limit: int) -> Batch:
        if self._rehearsal:
            deleted = self.store.count_span(rows) if isinstance(rows, Span) else len(rows)
            deleted = min(deleted, limit)
        elif self.keepers:  # only an archive comes this way, and it comes alone
            with self.store.transaction(durable=False):
                deleted = as_found(self.keepers[0].delete_expired(self.store, rows, limit), limit)
        else:
            deleted = self.store.commit_delete(rows, limit)
        self._capacity.grow(math.inf)
        return Batch(parents=deleted, deleted=Counter({self.plan.graph.root: deleted}))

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
            rows_read=self._to_lock(),
            lock=Lock.OR_SKIP if self._contended else Lock.OR_FAIL,
            reads_every_row=self._contended or bool(self.keepers),
        )

    def _to_lock(self) -> list[Paths]:
        """The ways to the related rows that the filter and the guards read."""
        if self._rows_read is None:
            plan = self.plan
            found = [to_one_paths(plan.policy.model, plan.expiry.filter, plan.connection)]
            found += (paths_of(guard, plan.connection) for guard in self._guards)
            lockable = (
                each._replace(edges=tuple(e for e in each.edges if self.store.can_lock(e.parent)))
                for each in dict.fromkeys(filter(None, found))
            )
            self._rows_read = [each for each in lockable if each.edges]
        return self._rows_read

    def _screen(self, keys: Sequence[Key]) -> tuple[list[Key], dict[Key, str]]:
        """Set protected rows aside without locking them, so that they use up no batch."""
        passed_over = dict.fromkeys(self._capacity.too_large.intersection(keys), too_large_label())
        keys = [key for key in keys if key not in passed_over]
        if keys and (self._guards or self.plan.graph.protectors or self._tracked):
            free, kept = screen(self._collector(), keys)
            return free, kept | passed_over
        return keys, passed_over

    def _units(self, keys: list[Key]) -> Batch:
        if self._rehearsal:
            claim, batch = rehearse_units(self._collector(), keys)
        else:
            claim, batch = self._commit_units(self._locking_collector(), keys)
            self._contended = claim.locked > 0
            missed = len(keys) - batch.parents - len(claim.kept) - claim.locked
            self._candidates.note(skipped=claim.kept.values(), locked=claim.locked, missed=missed)
        if batch.parents:
            self._released.extend(claim.released)
            units = claim.units
            room = self._collector().most_descendants / (units.descendants + 1)
            self._capacity.grow(0.8 * batch.parents * min(room, MOST_BYTES / (units.bytes + 1)))
        return batch

    def _commit_units(self, collector: Collector, keys: list[Key]) -> tuple[Claim, Batch]:
        return delete_units(collector, keys, self.keepers)
