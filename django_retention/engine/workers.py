"""Threads: independent tables side by side, and spare workers on one large table."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from threading import Semaphore
from typing import TYPE_CHECKING

from django.utils.translation import gettext as _

from django_retention.backends import backend_for
from django_retention.backends.pinning import own_connections, pool_size, routes_from_here
from django_retention.engine.run import Run

if TYPE_CHECKING:
    from django_retention.engine.table import TableRunner

POLL_SECONDS = 0.05


class Workers:
    def __init__(self, run: Run, tables: Sequence["TableRunner"], tenants: int) -> None:
        count = run.options.workers
        # Other threads cannot see the rows of a user's TestCase.
        in_test = count > 1 and any(
            backend_for(each).in_test_case for each in {t.alias for t in run.tables}
        )
        self.count = 1 if in_test else count
        groups = _independent_groups(tables) if self.count > 1 else [set(tables)]
        for alias in run.aliases if self.count > 1 else ():
            if size := pool_size(alias):
                self._fit_pool(run, alias, size, len(groups) + tenants)
        shares = min(len(groups) + tenants, self.count)
        dealt = [{table for group in groups[n::shares] for table in group} for n in range(shares)]
        self.shares = [[table for table in tables if table in share] for share in dealt]
        self._spare = Semaphore(self.count - len(self.shares))
        self._cancel = run.cancel

    def _fit_pool(self, run: Run, alias: str, size: int, groups: int) -> None:
        """Half of a pool is left to the site. A share that is helped keeps its connection."""
        fitting = [n for n in range(2, self.count + 1) if n + min(n, groups) <= size // 2]
        if (count := max(fitting, default=1)) < self.count:
            message = _(
                "`workers` was lowered to %(count)d, to leave half of the %(size)d connections in "
                "the pool of `%(alias)s` to the site. For more, raise the pool's `max_size`."
            )
            run.notices.append(message % {"count": count, "size": size, "alias": alias})
            self.count = count

    def release(self) -> None:
        """A worker has finished its share, and can help with another's table."""
        self._spare.release()

    def run_on_spare(self, work: Callable[[], None]) -> None:
        """Run `work` in this worker's stead, and on each worker that is or becomes spare."""
        with self.threads() as start:
            running = [start(work)]
            while not any(each.done() for each in running):
                while self._spare.acquire(blocking=False):
                    running.append(start(work))
                    running[-1].add_done_callback(lambda _done: self._spare.release())
                wait(running, POLL_SECONDS, FIRST_COMPLETED)

    @contextmanager
    def threads(self) -> Iterator[Callable[[Callable[[], None]], Future[None]]]:
        started: list[Future[None]] = []
        routes = routes_from_here() if self.count > 1 else []

        def on_own_connections(work: Callable[[], None]) -> None:
            with own_connections(routes):
                work()

        def start(work: Callable[[], None]) -> Future[None]:
            started.append(pool.submit(copy_context().run, on_own_connections, work))
            return started[-1]

        with ThreadPoolExecutor(self.count, "retention") as pool:
            try:
                yield start
                for each in started:
                    each.result()
            except BaseException:
                self._cancel.set()
                raise


def _independent_groups(tables: Sequence["TableRunner"]) -> list[set["TableRunner"]]:
    """Those that touch the same table, or the same one-writer file, stay together and in order."""
    groups: list[tuple[set[Hashable], set[TableRunner]]] = []
    for table in tables:
        touched = [table.graph.root, *(edge.child for edge in table.graph.edges)]
        names = [*table.policy.declaration.after, *(each.label for each in touched)]
        places: set[Hashable] = {(table.alias, name) for name in names}
        if file := backend_for(table.alias).one_writer_at:
            places.add(file)
        members = {table}
        for other_places, others in [group for group in groups if group[0] & places]:
            groups.remove((other_places, others))
            places |= other_places
            members |= others
        groups.append((places, members))
    return [members for _places, members in groups]
