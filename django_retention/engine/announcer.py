"""Tells the project what the engine does, through `logging` and Django's signals."""

import logging

from django_retention import signals
from django_retention.backends.base import Batch
from django_retention.engine.job import Job
from django_retention.engine.run import Run, Watcher

logger = logging.getLogger("django_retention")


class Announcer(Watcher):
    def run_started(self, run: Run) -> None:
        for notice in run.notices:
            logger.info("%s", notice)

    def batch_done(self, job: Job, batch: Batch, seconds: float) -> None:
        logger.debug("%s: deleted %d in %.3f s", job.policy.name, batch.parents, seconds)
        # Robust, since broken metrics are no reason to let a table grow.
        signals.batch_pruned.send_robust(
            job.policy.model,
            domain=job.policy.domain,
            key=job.policy.key,
            database=job.alias,
            deleted={table.name: rows for table, rows in batch.deleted.items()},
            seconds=seconds,
        )

    def table_finished(self, job: Job) -> None:
        for notice in job.notices:
            logger.warning("%s: %s", job.policy.name, notice)
        logger.log(
            logging.ERROR if job.error else logging.INFO,
            "%s: deleted %d, skipped %d, %s",
            job.policy.name,
            job.deleted.total(),
            job.skipped.total(),
            job.reason or "done",
            exc_info=job.error,
        )
        signals.table_pruned.send_robust(
            job.policy.model, results=job.results(), seconds=job.seconds
        )
