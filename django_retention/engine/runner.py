"""A call from start to end: planning, the watchers, and a thread for each share of the tables."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from django_retention.config.faults import Faults
from django_retention.config.policies import Policy
from django_retention.engine.handler import Handler
from django_retention.engine.job import Job
from django_retention.engine.pacing import Rate
from django_retention.engine.planning import planned
from django_retention.engine.run import Run
from django_retention.engine.turns import Turns
from django_retention.engine.workers import Workers
from django_retention.reasons import Reason


def prune_tables(run: Run, policies: Sequence[Policy], faults: Faults) -> None:
    _execute(run, policies, faults, lambda handlers: Turns(run, handlers).take())


def index_tables(run: Run, policies: Sequence[Policy], faults: Faults) -> None:
    def index(handlers: list[Handler]) -> None:
        for handler in handlers:
            handler.index()
            handler.finish()

    _execute(run, policies, faults, index)


def _execute(
    run: Run, policies: Sequence[Policy], faults: Faults, work: Callable[[list[Handler]], None]
) -> None:
    rate = Rate(run.options.max_rows_per_second)
    planner = threading.current_thread()
    for watcher in run.watchers:
        watcher.before_planning(run)
    with planned(run, policies, faults), ExitStack() as stack:
        workers = Workers(run)
        for watcher in run.watchers:
            watcher.run_started(run)
            stack.callback(watcher.run_finished, run)

        def work_on(jobs: list[Job]) -> None:
            handlers = [Handler(run, job, rate, workers) for job in jobs]
            try:
                if threading.current_thread() is not planner:
                    for handler in handlers:
                        handler.move_here()
                work(handlers)
            finally:
                for handler in handlers:
                    if not handler.job.finished:
                        handler.job.reason = handler.job.reason or Reason.CANCELLED
                        handler.finish()

        workers.run_shares(work_on)
