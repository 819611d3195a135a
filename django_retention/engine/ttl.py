"""A TTL index deletes by itself, so it is loosened or removed as soon as the settings keep more."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext as _

from django_retention.backends import backend_for, is_mongodb, mongodb_aliases
from django_retention.config.faults import Code, Faults, Refusal, listing
from django_retention.config.policies import Policy
from django_retention.engine.job import Job
from django_retention.engine.run import Run, Watcher
from django_retention.reasons import Reason

if TYPE_CHECKING:
    from django_retention.backends.mongodb import MongoDB

# Promises about when and how fast rows go, which MongoDB would not keep.
PACING = ("window", "max_rows_per_second", "max_replica_lag")

logger = logging.getLogger("django_retention")


def suspend_ttl(policy: Policy | None = None) -> None:
    """Remove our TTL indexes from a policy's table, or from all. Its next run builds them again."""
    for alias in mongodb_aliases():
        if policy is None or policy.alias == alias:
            _mongodb(alias).remove_ttl_indexes(policy.model._meta.db_table if policy else None)


def loosen_ttl(aliases: Iterable[str], *, dry_run: bool = False) -> list[str]:
    found = (_mongodb(alias).loosen_ttl_indexes(dry_run=dry_run) for alias in aliases)
    return [notice for notices in found for notice in notices]


def _mongodb(alias: str) -> "MongoDB":
    return cast("MongoDB", backend_for(alias))


class TtlWarden(Watcher):
    def __init__(self, *, standing: bool) -> None:
        self._standing = standing

    def before_planning(self, run: Run) -> None:
        self._run = run
        self._loosened = loosen_ttl(mongodb_aliases(), dry_run=run.options.dry_run)
        run.notices += self._loosened

    def run_started(self, run: Run) -> None:
        if self._standing:
            self._refuse_pacing()
        for job in run.jobs:
            collection = f"{job.alias}:{job.graph.root.name}."
            job.notices.extend(notice for notice in self._loosened if collection in notice)

    def table_finished(self, job: Job) -> None:
        refused = not job.started and isinstance(job.error, ImproperlyConfigured)  # by a hold
        stopped = job.reason in {Reason.PAUSED, Reason.DISABLED} or refused
        if not (stopped and job.policy.strategy == "ttl" and is_mongodb(job.alias)):
            return
        # A failure here fails the table, which then does not show as stopped.
        backend, name = _mongodb(job.alias), job.graph.root.name
        if self._run.options.dry_run:
            for index in backend.ttl_indexes(name):
                self._warn(_("The TTL index %s goes on deleting.") % index)
        else:
            for index in backend.remove_ttl_indexes(name):
                self._warn(_("The TTL index %s was removed while its table is stopped.") % index)

    def _refuse_pacing(self) -> None:
        faults = Faults()
        if asked := [name for name in PACING if getattr(self._run.options, name) is not None]:
            message = _("A TTL index deletes at its own pace, and would ignore %s.") % listing(
                asked
            )
            hint = _('Use "strategy": "rows", or pace only the calls that leave this table out.')
            for job in self._run.jobs:
                if job.policy.strategy == "ttl" and not job.reason:
                    faults.add(job.policy.path, Refusal(Code.STRATEGY, message, hint))
        faults.raise_if_any()

    def _warn(self, notice: str) -> None:
        self._run.notices.append(notice)
        logger.warning("%s", notice)
