"""Drops expired partitions, oldest first, and deletes by rows wherever a drop would be wrong."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from threading import Event

from django.utils.translation import gettext as _

from django_retention.backends.base import Batch, Busy, Estimate, Outlook, Pruner
from django_retention.backends.postgresql.partitions import notices, refusals, slices
from django_retention.backends.postgresql.partitions.detaching import Changed
from django_retention.backends.postgresql.partitions.dropping import Dropper
from django_retention.backends.postgresql.partitions.survey import Survey
from django_retention.backends.postgresql.partitions.tree import Node, State
from django_retention.backends.rehearsal import Rehearsal
from django_retention.backends.rows.pruner import RowPruner
from django_retention.backends.sql.dialect import Dialect
from django_retention.backends.sql.indexes import ensure_index
from django_retention.plan.graph import Table
from django_retention.plan.plans import Guard, Plan


class PartitionPruner(Pruner):
    def __init__(self, plan: Plan, dialect: Dialect, rehearsal: Rehearsal | None) -> None:
        super().__init__(plan)
        self._dialect = dialect
        self._rehearsal = rehearsal
        self._dropper = Dropper(dialect)
        self._holds: list[Guard] = []
        self._deleted = 0
        self._suspect: set[int] = set()  # partitions that could not go once they were locked
        self._blocked: Node | None = None
        self._queue: deque[Node] = deque()
        # The rows of the first in the queue or, after the last, of the partitions with no bound.
        self._rows: RowPruner | None = None
        self._skipped: Counter[str] = Counter()
        self._emptied = self._locked = self._stale = self._too_large = False

    @property
    def path(self) -> str:
        if self._by_rows:
            return _("Row batches, since each row is checked or kept. Emptied partitions go.")
        return _("Partitions: each is counted and dropped whole.")

    @property
    def skipped(self) -> Counter[str]:
        return self._skipped + self._rows.skipped if self._rows else self._skipped

    @property
    def _by_rows(self) -> bool:
        # A dry run must remember each row of a table that another policy also reaches.
        shared = self._rehearsal and self._rehearsal.tracks(self.plan.alias, self.plan.graph.root)
        return bool(self.plan.guards or self._holds or self.keepers or shared)

    def verify(self) -> None:
        refusals.check_policy(self.plan)
        self._take_stock()
        self._whole_store = slices.whole_slice(self._survey)
        self._whole = self._row_pruner(self._whole_store)
        self._whole.verify()
        self.notices += self._whole.notices + notices.of_survey(self._survey)

    def ensure_indexes(self, cancel: Event) -> bool:
        """Only where rows go one by one: an index on a partition that goes whole is wasted."""
        if self.plan.guards or self.keepers:
            missing = self._whole_store.ensure_indexes(cancel)
        else:
            indexes = [(Table(node.name), [self._survey.column]) for node in self._survey.loose]
            missing = [n for index in indexes for n in ensure_index(self._dialect, index, cancel)]
        self.notices += missing[:1]
        return not missing

    def estimate(self) -> Estimate:
        return self._whole.estimate()

    @contextmanager
    def session(self) -> Iterator[None]:
        with self._whole.session(), closing(self._dropper.detacher):
            for node in () if self._rehearsal else self._survey.nodes:
                if node.claim and node.state is State.ATTACHED:
                    with suppress(Busy):
                        self._dropper.detacher.release(node)
                        node.claim = None
            yield
        if self._blocked and (notice := notices.blocked(self._blocked)) not in self.notices:
            self.notices.append(notice)

    def hold(self, guards: Sequence[Guard]) -> None:
        here = [guard for guard in guards if guard.table == self.plan.graph.root]
        released = any(guard not in here for guard in self._holds)
        self._holds = here
        if released:
            self.rewind()
        if self._rows:
            self._rows.hold(here)

    def rewind(self) -> None:
        if not self._rehearsal:  # what a dry run has counted is still there to be counted again
            self._dropper.detacher.close()
            self._stale = True

    def look(self, limit: int) -> Outlook:
        if self._stale:
            self._take_stock()
        node = self._queue[0] if self._queue else None
        if self._too_large:
            return Outlook.TOO_LARGE
        if node and (node.state is not State.ATTACHED or self._emptied):
            return Outlook.READY
        if not self._rows and not node and self._survey.loose:
            self._walk(slices.loose_slice(self._survey), self._survey.loose)
        elif not self._rows and node and self._by_rows:
            self._walk_partition(node)
        outlook = self._rows.look(limit) if self._rows else Outlook.FINISHED
        if outlook not in {Outlook.FINISHED, Outlook.LOCKED}:
            return outlook
        self._locked |= outlook is Outlook.LOCKED
        if not node:
            return Outlook.LOCKED if self._locked else Outlook.FINISHED
        if self._rows and (self._rows.skipped or outlook is Outlook.LOCKED):
            self._next()
            return Outlook.SEARCHING
        self._emptied = self._rows is not None
        return Outlook.READY

    def delete(self, limit: int, allowance: int | None) -> Batch:
        if self._rows and not self._emptied:
            batch = self._rows.delete(limit, allowance)
        else:
            node = self._blocked = self._queue[0]
            batch = self._drop(node, allowance)
            self._blocked = None
        self._deleted += batch.parents
        return batch

    def _drop(self, node: Node, allowance: int | None) -> Batch:
        most = 0 if self._by_rows else allowance
        if self._rehearsal and self._emptied:
            return self._dropped(0)
        # Asked before the detach too, so that a partition is hardly ever put back.
        doubtful = most is not None or node.oid in self._suspect
        if self._rehearsal or (doubtful and node.state is State.ATTACHED):
            whole_bound = None if most is None else most + self._deleted * (not self._by_rows)
            rows, all_expired = self._survey.census(node, whole_bound)
            if not all_expired or (most is not None and rows > most):
                fits_next_call = all_expired and whole_bound is not None and rows <= whole_bound
                if self._would_drain_leftover(node) and most and not fits_next_call:
                    self._too_large = True
                    return self._dropped(most)
                return self._instead_of_dropping(node, fits_next_call)
            if self._rehearsal and self._survey.is_expired(node):
                return self._dropped(rows)
        if self._rehearsal:
            return self._instead_of_dropping(node, fits_next_call=False)
        try:
            return self._dropped(self._dropper.drop(self._survey, node, most))
        except Changed:
            self._suspect.add(node.oid)
            self._stale = True
            return Batch()

    def _would_drain_leftover(self, node: Node) -> bool:
        """Only a dry run asks: it cannot put the partition back to walk its rows."""
        return node.state is not State.ATTACHED and self._survey.is_expired(node)

    def _instead_of_dropping(self, node: Node, fits_next_call: bool) -> Batch:
        if self._emptied:
            self._next()
        elif fits_next_call:
            self._too_large = True
        elif node.state is State.ATTACHED:
            self._walk_partition(node)
        else:
            self.notices.append(notices.would_return(node))
            self._next()
        return Batch()

    def _dropped(self, rows: int) -> Batch:
        self._queue[0].claim = None
        self._next()
        return Batch(parents=rows, deleted=Counter({self.plan.graph.root: rows}))

    def _next(self) -> None:
        self._skipped = self.skipped
        self._queue.popleft()
        self._rows, self._emptied = None, False

    def _take_stock(self) -> None:
        survey = Survey(dialect=self._dialect, plan=self.plan)
        refusals.check_tables(survey)
        if survey.rounded is not None:
            self.cutoff = min(survey.moment(survey.rounded), self.plan.expiry.cutoff)
        self._survey = survey
        self._queue = deque([*survey.leftovers, *survey.expired])
        self._rows, self._skipped = None, Counter()
        self._emptied = self._locked = self._stale = False

    def _walk_partition(self, node: Node) -> None:
        refusals.check_walkable(self._survey, node, locking=self._by_rows)
        self._walk(slices.partition_slice(self._survey, node), [node])

    def _walk(self, store: slices.SliceStore, nodes: Sequence[Node]) -> None:
        columns = [self._survey.column]
        store.indexed = all(self._dialect.has_index(Table(node.name), columns) for node in nodes)
        store.rank_with(self._whole_store)
        self._rows = self._row_pruner(store)

    def _row_pruner(self, store: slices.SliceStore) -> RowPruner:
        pruner = RowPruner(store.plan, store, self._rehearsal)
        pruner.keepers, pruner.full_batches = self.keepers, self.full_batches
        pruner.hold(self._holds)
        return pruner
