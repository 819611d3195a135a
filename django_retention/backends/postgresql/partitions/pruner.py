"""Drops expired partitions, oldest first, and deletes by rows wherever a drop would be wrong."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from threading import Event

from django.utils.translation import gettext as _

from django_retention.backends.postgresql.partitions import notices, refusals, slices
from django_retention.backends.postgresql.partitions.detaching import Changed
from django_retention.backends.postgresql.partitions.dropping import Dropper
from django_retention.backends.postgresql.partitions.lineup import Lineup
from django_retention.backends.postgresql.partitions.survey import Survey
from django_retention.backends.postgresql.partitions.tree import Node, State
from django_retention.backends.sql.dialect import Dialect
from django_retention.backends.sql.indexes import ensure_index
from django_retention.plan.graph import Table
from django_retention.plan.plans import Plan
from django_retention.rows.base import Batch, Pruner, SearchResult, Setup
from django_retention.rows.pruner import RowPruner
from django_retention.rows.store import Busy, Estimate


class PartitionPruner(Pruner):
    def __init__(self, plan: Plan, dialect: Dialect, setup: Setup) -> None:
        super().__init__(plan, setup)
        self._dialect = dialect
        self._dry_run = setup.dry_run
        self._dropper = Dropper(dialect, is_held=lambda: bool(setup.holds()))
        self._deleted = 0
        self._suspect: set[int] = set()  # partitions that could not go once they were locked
        self._blocked: Node | None = None
        self._stale = self._too_large = False

    @property
    def description(self) -> str:
        if self._by_rows:
            return _("Row batches, since each row is checked or kept. Emptied partitions go.")
        return _("Partitions: each is counted and dropped whole.")

    @property
    def skipped(self) -> Counter[str]:
        return self._lineup.skipped

    @property
    def _by_rows(self) -> bool:
        # A dry run must remember each row of a table that another policy also reaches.
        shared = self._dry_run and self._dry_run.tracks(self.plan.alias, self.plan.graph.root)
        return bool(self.plan.guards or self.holds or self.setup.hooks or shared)

    def verify(self) -> None:
        refusals.check_policy(self.plan)
        self._take_stock()
        self._whole_store = slices.whole_slice(self._survey)
        self._whole = RowPruner(self._whole_store.plan, self._whole_store, self.setup)
        self._whole.verify()
        self.notices += notices.of_survey(self._survey)

    def ensure_indexes(self, cancel: Event) -> bool:
        """Only where rows go one by one: an index on a partition that goes whole is wasted."""
        if self.plan.guards or self.setup.hooks:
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
            for node in () if self._dry_run else self._survey.nodes:
                if node.claim and node.state is State.ATTACHED:
                    with suppress(Busy):
                        self._dropper.detacher.release(node)
                        node.claim = None
            yield
        if self._blocked and (notice := notices.blocked(self._blocked)) not in self.notices:
            self.notices.append(notice)

    def rewind(self) -> None:
        if not self._dry_run:  # what a dry run has counted is still there to be counted again
            self._dropper.detacher.close()
            self._stale = True

    def find_batch(self, limit: int) -> SearchResult:
        self.refresh_holds()
        if self._stale:
            self._take_stock()
        if self._too_large:
            return SearchResult.TOO_LARGE
        return self._lineup.find_batch(limit, by_rows=self._by_rows)

    def run_batch(self, limit: int, allowance: int | None) -> Batch:
        if self.refresh_holds():
            return Batch()
        lineup = self._lineup
        if lineup.rows and not lineup.emptied:
            batch = lineup.rows.run_batch(limit, allowance)
        else:
            assert lineup.first
            self._blocked = lineup.first
            batch = self._drop(lineup.first, allowance)
            self._blocked = None
        self._deleted += batch.parents
        return batch

    def _drop(self, node: Node, allowance: int | None) -> Batch:
        most = 0 if self._by_rows else allowance
        if self._dry_run and self._lineup.emptied:
            return self._dropped(node, 0)
        # Asked before the detach too, so that a partition is hardly ever put back.
        doubtful = most is not None or node.oid in self._suspect
        doubtful = doubtful or self._survey.may_hold_placeholders(node)
        if self._dry_run or (doubtful and node.state is State.ATTACHED):
            whole_bound = None if most is None else most + self._deleted * (not self._by_rows)
            rows, all_expired = self._survey.census(node, whole_bound)
            if not all_expired or (most is not None and rows > most):
                fits_next_call = all_expired and whole_bound is not None and rows <= whole_bound
                if self._would_drain_leftover(node) and most and not fits_next_call:
                    self._too_large = True
                    return self._dropped(node, most)
                return self._instead_of_dropping(node, fits_next_call)
            if self._dry_run and self._survey.is_expired(node):
                return self._dropped(node, rows)
        if self._dry_run:
            return self._instead_of_dropping(node, fits_next_call=False)
        try:
            return self._dropped(node, self._dropper.drop(self._survey, node, most))
        except Changed:
            self._suspect.add(node.oid)
            self._stale = True
            return Batch()

    def _would_drain_leftover(self, node: Node) -> bool:
        """Only a dry run asks: it cannot put the partition back to walk its rows."""
        return node.state is not State.ATTACHED and self._survey.is_expired(node)

    def _instead_of_dropping(self, node: Node, fits_next_call: bool) -> Batch:
        if self._lineup.emptied:
            self._lineup.advance()
        elif fits_next_call:
            self._too_large = True
        elif node.state is State.ATTACHED:
            self._lineup.walk()
        else:
            self.notices.append(notices.would_return(node))
            self._lineup.advance()
        return Batch()

    def _dropped(self, node: Node, rows: int) -> Batch:
        node.claim = None
        self._lineup.advance()
        return Batch(parents=rows, deleted=Counter({self.plan.graph.root: rows}))

    def _take_stock(self) -> None:
        survey = Survey(dialect=self._dialect, plan=self.plan, dry_run=bool(self._dry_run))
        refusals.check_tables(survey)
        if survey.rounded is not None:
            self.cutoff = min(survey.moment(survey.rounded), self.plan.expiry.cutoff)
        self._survey, self._lineup, self._stale = survey, Lineup(survey, self._rows_of), False

    def _rows_of(self, node: Node | None) -> RowPruner:
        """Of one partition, or else of all that have no bound."""
        survey = self._survey
        if node:
            refusals.check_walkable(survey, node, locking=self._by_rows)
        store = slices.partition_slice(survey, node) if node else slices.loose_slice(survey)
        tables = [Table(each.name) for each in ([node] if node else survey.loose)]
        store.indexed = all(self._dialect.has_index(table, [survey.column]) for table in tables)
        # Only those that lose rows, so that a batch's proof does not grow with the table.
        store.cascade_check.tables = (
            [Table(each.name) for each in node.family()] if node else tables
        )
        store.rank_with(self._whole_store)
        return RowPruner(store.plan, store, self.setup)
