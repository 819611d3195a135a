"""Threads: independent tables side by side, and spare workers on one large table."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from threading import Semaphore

from django.utils.translation import gettext as _

from django_retention.backends import backend_for
from django_retention.backends.pinning import own_connections, pool_size, routes_from_here
from django_retention.engine.job import Job
from django_retention.engine.run import Run

POLL_SECONDS = 0.05


class Workers:
    def __init__(self, run: Run) -> None:
        count, jobs = run.options.workers, run.jobs
        # Other threads cannot see the rows of a user's TestCase.
        in_test = count > 1 and any(backend_for(job.alias).in_test_case for job in jobs)
        self.count = 1 if in_test else count
        groups = _independent_groups(jobs) if self.count > 1 else [set(jobs)]
        self._routes = routes_from_here() if self.count > 1 else []
        for route in self._routes:
            if route.alias in run.aliases and (size := pool_size(route.alias)):
                self._fit_pool(run, route.alias, size, len(groups))
        shares = min(len(groups), self.count)
        dealt = [set[Job]().union(*groups[n::shares]) for n in range(shares)]
        self.shares = [[job for job in jobs if job in share] for share in dealt]
        self._spare = Semaphore(self.count - len(self.shares))
        self._cancel = run.cancel

    def _fit_pool(self, run: Run, alias: str, size: int, groups: int) -> None:
        """Half of a pool is left to the site. A share keeps its own connection during a swarm."""
        fitting = [n for n in range(2, self.count + 1) if n + min(n, groups) <= size // 2]
        if (count := max(fitting, default=1)) < self.count:
            message = _(
                "`workers` was lowered to %(count)d, to leave half of the %(size)d connections in "
                "the pool of `%(alias)s` to the site. For more, raise the pool's `max_size`."
            )
            run.notices.append(message % {"count": count, "size": size, "alias": alias})
            self.count = count

    def run_shares(self, work: Callable[[list[Job]], None]) -> None:
        """The first share runs on this thread."""

        def work_then_help(share: list[Job]) -> None:
            try:
                work(share)
            finally:
                self._spare.release()

        with self._threads() as start:
            for share in self.shares[1:]:
                start(lambda share=share: work_then_help(share))  # type: ignore[misc]
            for share in self.shares[:1]:
                work_then_help(share)

    def swarm(self, work: Callable[[], None]) -> None:
        """Run `work` in this worker's stead, and on each worker that is or becomes spare."""
        with self._threads() as start:
            running = [start(work)]
            while not any(each.done() for each in running):
                while self._spare.acquire(blocking=False):
                    running.append(start(work))
                    running[-1].add_done_callback(lambda _done: self._spare.release())
                wait(running, POLL_SECONDS, FIRST_COMPLETED)

    @contextmanager
    def _threads(self) -> Iterator[Callable[[Callable[[], None]], Future[None]]]:
        started: list[Future[None]] = []

        def on_own_connections(work: Callable[[], None]) -> None:
            with own_connections(self._routes):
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


def _independent_groups(jobs: Sequence[Job]) -> list[set[Job]]:
    """Jobs that touch the same table, or the same one-writer file, stay together and in order."""
    groups: list[tuple[set[Hashable], set[Job]]] = []
    for job in jobs:
        after = job.policy.declaration.after
        tables = [job.graph.root, *(edge.child for edge in job.graph.edges)]
        places: set[Hashable] = {(job.alias, name) for name in (*after, *(t.label for t in tables))}
        if file := backend_for(job.alias).one_writer_at:
            places.add(file)
        members = {job}
        for other_places, others in [group for group in groups if group[0] & places]:
            groups.remove((other_places, others))
            places |= other_places
            members |= others
        groups.append((places, members))
    return [members for _places, members in groups]
