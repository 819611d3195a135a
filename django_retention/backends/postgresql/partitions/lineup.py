"""One pass over a survey: whose turn it is, and the walk over its rows where it needs one."""

from collections import Counter, deque
from collections.abc import Callable

from django_retention.backends.postgresql.partitions.survey import Survey
from django_retention.backends.postgresql.partitions.tree import Node, State
from django_retention.rows.base import SearchResult
from django_retention.rows.pruner import RowPruner


class Lineup:
    """Leftovers, then expired partitions, and last the rows of those that have no bound."""

    def __init__(self, survey: Survey, rows_of: Callable[[Node | None], RowPruner]) -> None:
        self.rows: RowPruner | None = None
        self.emptied = False  # the walk has ended, and left the first partition with no row
        self._nodes = deque([*survey.leftovers, *survey.expired])
        self._has_loose = bool(survey.loose)
        self._rows_of = rows_of
        self._skipped: Counter[str] = Counter()
        self._locked = False

    @property
    def first(self) -> Node | None:
        return self._nodes[0] if self._nodes else None

    @property
    def skipped(self) -> Counter[str]:
        return self._skipped + self.rows.skipped if self.rows else self._skipped

    def find_batch(self, limit: int, *, by_rows: bool) -> SearchResult:
        node = self.first
        if node and (node.state is not State.ATTACHED or self.emptied):
            return SearchResult.READY
        if not self.rows and (by_rows if node else self._has_loose):
            self.walk()
        result = self.rows.find_batch(limit) if self.rows else SearchResult.FINISHED
        if result not in {SearchResult.FINISHED, SearchResult.LOCKED}:
            return result
        self._locked |= result is SearchResult.LOCKED
        if not node:
            return SearchResult.LOCKED if self._locked else SearchResult.FINISHED
        if self.rows and (self.rows.skipped or result is SearchResult.LOCKED):
            self.advance()
            return SearchResult.SEARCHING
        self.emptied = self.rows is not None
        return SearchResult.READY

    def walk(self) -> None:
        self.rows = self._rows_of(self.first)

    def advance(self) -> None:
        self._skipped = self.skipped
        self._nodes.popleft()
        self.rows, self.emptied = None, False
