"""One policy table's share of a call: what it has done so far, and how it ended."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from django.utils.translation import ngettext

from django_retention.backends.base import Batch, Pruner
from django_retention.config.policies import Policy
from django_retention.plan.graph import Edge, Graph, Table
from django_retention.plan.target import Target
from django_retention.reasons import Reason
from django_retention.results import PruneResult


@dataclass(kw_only=True, eq=False)
class Job:
    policy: Policy
    alias: str
    graph: Graph
    planned_cutoff: datetime
    target: Target | None = None  # none if its database could not be reached
    pruner: Pruner | None = None  # none if the table could not even be planned
    started: bool = False
    finished: bool = False
    reason: Reason | None = None
    error: BaseException | None = None
    parents: int = 0
    batches: int = 0
    seconds: float = 0.0
    deleted: Counter[Table] = field(default_factory=Counter)
    changed: Counter[Edge] = field(default_factory=Counter)

    @property
    def cutoff(self) -> datetime:
        return self.pruner.cutoff if self.pruner else self.planned_cutoff

    @property
    def skipped(self) -> Counter[str]:
        return self.pruner.skipped if self.pruner else Counter()

    @property
    def notices(self) -> list[str]:
        return self.pruner.notices if self.pruner else []

    @property
    def error_text(self) -> str | None:
        return None if self.error is None else f"{type(self.error).__name__}: {self.error}".strip()

    def count(self, batch: Batch) -> None:
        self.parents += batch.parents
        self.batches += 1
        self.deleted.update(batch.deleted)
        self.changed.update(batch.changed)

    def name_keepers(self) -> None:
        """Rows that another policy keeps would otherwise stay with no word of why."""
        guards = self.pruner.plan.guards if self.pruner else ()
        theirs = (each for each in guards if each.policy not in {None, self.policy})
        for label in dict.fromkeys(guard.label for guard in theirs):
            if rows := self.skipped[label]:
                message = ngettext(
                    "%(rows)s expired row stays, since %(keeper)s keeps it or a row of its own.",
                    "%(rows)s expired rows stay, since %(keeper)s keeps them or rows of theirs.",
                    rows,
                )
                self.notices.append(message % {"rows": f"{rows:,}", "keeper": label})

    def fail(self, error: BaseException) -> None:
        self.reason, self.error = Reason.ERROR, self.error or error

    def results(self) -> list[PruneResult]:
        root = self.graph.root
        return [
            PruneResult(
                domain=self.policy.domain,
                key=self.policy.key,
                table=table.name,
                database=self.alias,
                schema=self.target.schema if self.target else None,
                cutoff=self.cutoff,
                deleted=self.deleted[table],
                skipped=self.skipped.total() if table == root else 0,
                done=self.finished and self.reason is None,
                reason=self.reason,
                error=self.error_text,
                notices=tuple(self.notices) if table == root else (),
            )
            for table in sorted(self.graph.tables, key=root.__eq__)
        ]
