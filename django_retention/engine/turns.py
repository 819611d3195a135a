"""Takes one thread's tables in turn, and shares the call's time between them."""

import time

from django_retention.engine.handler import Handler
from django_retention.engine.job import Job
from django_retention.engine.run import Run
from django_retention.reasons import Reason

SHORTEST_ROUND_SECONDS = 0.01


class Turns:
    """A table gets another turn if its time ran out, or if others may have freed its rows."""

    def __init__(self, run: Run, handlers: list[Handler]) -> None:
        self._handlers = handlers
        self._deadline = run.deadline
        # The batches of the tables that may free a job's rows, when its last turn began.
        self._seen: dict[Job, int] = {}

    def take(self) -> None:
        due = self._handlers
        while due:
            for position, handler in enumerate(due):
                self._take_turn(handler, sharers=len(due) - position)
                if not self._is_due(handler) and not self._may_become_due(handler.job):
                    handler.finish()
            due = [each for each in self._handlers if not each.job.finished and self._is_due(each)]
            if time.monotonic() + SHORTEST_ROUND_SECONDS >= self._deadline:
                for handler in due:
                    handler.job.reason = Reason.MAX_DURATION
                break
        for handler in self._handlers:
            handler.finish()

    def _take_turn(self, handler: Handler, sharers: int) -> None:
        if handler.loop is None:
            handler.start()
            self._deadline += handler.indexing_seconds
        if handler.loop:
            freed = self._was_freed(handler.job)
            self._seen[handler.job] = self._freeing_batches(handler.job)
            now = time.monotonic()
            handler.advance(now + (self._deadline - now) / sharers, from_the_start=freed)

    def _is_due(self, handler: Handler) -> bool:
        job = handler.job
        if handler.loop is None:
            return False
        return job.reason is Reason.MAX_DURATION or (job.reason is None and self._was_freed(job))

    def _may_become_due(self, job: Job) -> bool:
        waiting = job.reason is None and bool(job.skipped)
        return waiting and any(not other.finished for other in self._freers(job))

    def _was_freed(self, job: Job) -> bool:
        return (
            job in self._seen and bool(job.skipped) and self._seen[job] < self._freeing_batches(job)
        )

    def _freeing_batches(self, job: Job) -> int:
        return sum(other.batches for other in self._freers(job))

    def _freers(self, job: Job) -> list[Job]:
        return [
            other
            for other in (handler.job for handler in self._handlers)
            if other is not job
            and other.pruner
            and job.pruner
            and other.pruner.plan.may_free(job.pruner.plan)
        ]
