"""One pass over a survey: whose turn it is, and the walk over its rows where it needs one."""

from collections import Counter, deque
from collections.abc import Callable

from django_retention.backends.base import Outlook
from django_retention.backends.postgresql.partitions.survey import Survey
from django_retention.backends.postgresql.partitions.tree import Node, State
from django_retention.backends.rows.pruner import RowPruner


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

    def look(self, limit: int, *, by_rows: bool) -> Outlook:
        node = self.first
        if node and (node.state is not State.ATTACHED or self.emptied):
            return Outlook.READY
        if not self.rows and (by_rows if node else self._has_loose):
            self.walk()
        outlook = self.rows.look(limit) if self.rows else Outlook.FINISHED
        if outlook not in {Outlook.FINISHED, Outlook.LOCKED}:
            return outlook
        self._locked |= outlook is Outlook.LOCKED
        if not node:
            return Outlook.LOCKED if self._locked else Outlook.FINISHED
        if self.rows and (self.rows.skipped or outlook is Outlook.LOCKED):
            self.advance()
            return Outlook.SEARCHING
        self.emptied = self.rows is not None
        return Outlook.READY

    def walk(self) -> None:
        self.rows = self._rows_of(self.first)

    def advance(self) -> None:
        self._skipped = self.skipped
        self._nodes.popleft()
        self.rows, self.emptied = None, False
