"""What the engine asks of a database: do one bounded step, and say how far it got."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto
from itertools import combinations
from threading import Event
from typing import TYPE_CHECKING, Any

from django.utils.translation import gettext as _

from django_retention.backends.rehearsal import Rehearsal
from django_retention.config.faults import Code, Refusal
from django_retention.plan.graph import Edge, ForeignKey, Table
from django_retention.plan.plans import Guard, Plan

if TYPE_CHECKING:
    from django_retention.backends.pinning import Pin
    from django_retention.backends.rows.store import Key, Span, Store
    from django_retention.backends.rows.units import Units


class Outlook(Enum):
    READY = auto()  # a batch is waiting
    SEARCHING = auto()  # none found so far; look again
    FINISHED = auto()
    TOO_LARGE = auto()  # the next step cannot be divided, and exceeds the allowance
    LOCKED = auto()  # all that is left is locked by someone else


@dataclass(frozen=True, kw_only=True)
class Batch:
    parents: int = 0  # what the bounds count
    deleted: Counter[Table] = field(default_factory=Counter)
    changed: Counter[Edge] = field(default_factory=Counter)
    seconds_exclusive: float | None = None  # for which nobody else could write at all


@dataclass(frozen=True, kw_only=True)
class Estimate:
    rows: int
    exact: bool


class Busy(Exception):  # noqa: N818
    """Someone else is in the way. Nothing was changed, and the step can be tried again."""


class FailedAfterCommit(Exception):  # noqa: N818
    """The batch is gone for good, but what had to follow it failed."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch


class Keeper:
    """Work that must go hand in hand with a batch. Override what you need."""

    # Whether `delete_expired` can stand in for the other hooks, where nothing depends on the rows.
    deletes_directly = False

    def resume(self) -> None:
        """A session begins: finish what a crash left undone."""

    def before_delete(self, units: "Units") -> None:
        """Inside the transaction, which may yet be undone. Every row is read and locked."""

    def before_commit(self) -> None:
        """Inside the transaction, once the rows are deleted."""

    def after_commit(self) -> None: ...

    def finish(self) -> None:
        """A session has ended without an error."""

    def delete_expired(self, store: "Store", rows: "Span | Sequence[Key]", limit: int) -> int:
        """As the store's. The transaction is undone unless this returns 1 to `limit`."""
        raise NotImplementedError


class LagUnknown(Exception):  # noqa: N818
    def __str__(self) -> str:
        return _("max_replica_lag is set, but the lag cannot be read: %s.") % str(self.args[0])


class Pruner(ABC):
    """Prunes one table, in one call, on one thread."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.cutoff: datetime = plan.expiry.cutoff
        self.notices: list[str] = []
        self.keepers: list[Keeper] = []  # attached before `verify`, in a dry run too
        self.full_batches = False  # set when batches are counted, so a short one is a loss
        # For a step so long that a hold may be placed during it.
        self.read_holds: Callable[[], Sequence[Guard]] = list

    @property
    @abstractmethod
    def path(self) -> str:
        """A sentence on how the rows will go, and why."""

    @property
    @abstractmethod
    def skipped(self) -> Counter[str]:
        """Expired rows seen to stay, by what keeps them."""

    @abstractmethod
    def verify(self) -> None:
        """Refuse a table that cannot be pruned safely. Writes nothing."""

    def is_idle(self) -> bool:
        """True only if one quick look shows nothing to build, finish or delete. Writes nothing."""
        return False

    @abstractmethod
    def ensure_indexes(self, cancel: Event) -> bool:
        """Build what is missing, and say whether all is in place. A failure is a notice."""

    @abstractmethod
    def estimate(self) -> Estimate:
        """Expired rows, in a time that does not grow with the table."""

    @abstractmethod
    def session(self) -> AbstractContextManager[None]:
        """Surrounds steps. On leaving it, commits are durable and settings are as they were."""

    @abstractmethod
    def look(self, limit: int) -> Outlook:
        """Search for the next batch. Writes nothing."""

    @abstractmethod
    def delete(self, limit: int, allowance: int | None) -> Batch:
        """Delete up to `limit` parents; a step that cannot be divided may take `allowance`.

        The batch may be empty, when what `look` found could not go after all.
        """

    @abstractmethod
    def hold(self, guards: Sequence[Guard]) -> None:
        """Replace the guards that are in force beside the plan's own."""

    @abstractmethod
    def rewind(self) -> None:
        """Start over, since rows that were skipped may be free now."""

    def share(self) -> Callable[["Pruner"], None] | None:
        """If workers can split a pass: what makes another pruner of this plan take part in it.

        They may leave rows behind. This pruner then finds those, and decides what is done.
        """
        return None


class Backend(ABC):
    pin_class: "type[Pin] | None" = None  # where a session can choose its schema or role
    is_schemaless = False  # a write makes its table, and rows have no fixed columns

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    @property
    def in_test_case(self) -> bool:
        return bool(self.connection.atomic_blocks) and all(
            block._from_testcase for block in self.connection.atomic_blocks
        )

    @property
    def one_writer_at(self) -> str | None:
        """What only one connection can write to at a time, if there is such a thing."""
        return None

    def replica_lag(self) -> timedelta:
        raise LagUnknown(_("`%s` has no replicas to ask") % self.connection.alias)

    def check_can_commit(self) -> None:
        if not self.in_test_case and not self.connection.get_autocommit():
            raise Refusal(
                Code.TRANSACTION,
                _("`%s` is inside a transaction, where batches cannot commit one by one.")
                % self.connection.alias,
                _("Prune outside atomic(), or from transaction.on_commit()."),
            )

    def recover(self) -> None:
        """Drop a broken connection, so that the next table gets a new one."""
        connection = self.connection
        if connection.connection and not connection.in_atomic_block and not connection.is_usable():
            connection.close()

    @abstractmethod
    def on_the_primary(self) -> AbstractContextManager[None]:
        """The ORM's queries inside go to the call's target, and never to a replica."""

    @abstractmethod
    def giving_way(self) -> AbstractContextManager[None]:
        """Likewise, and they raise `Busy` rather than wait long for a lock."""

    @abstractmethod
    def now(self) -> datetime | None:
        """The server's clock, if it has its own."""

    @abstractmethod
    def foreign_keys(self, table: Table) -> Sequence[ForeignKey]:
        """The constraints that point at `table`."""

    @abstractmethod
    def is_view(self, table: Table) -> bool: ...

    def same_rows(self, names: Collection[str]) -> Iterable[tuple[str, str]]:
        """Pairs of these table names under which the same row can be found."""
        spellings = defaultdict(list)
        for name in names:
            spellings[self.identity(name)].append(name)
        return [pair for each in spellings.values() for pair in combinations(each, 2)]

    def identity(self, name: str) -> str:
        """The same for every spelling of a table's name."""
        name = name.strip('"')
        return name.lower() if self.connection.features.ignores_table_name_case else name

    @abstractmethod
    def pruner(self, plan: Plan, rehearsal: Rehearsal | None) -> Pruner:
        """With a rehearsal, a pruner that counts and writes nothing."""
