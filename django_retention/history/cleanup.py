"""Keeps the history itself from growing for ever."""

import logging
from datetime import timedelta

from django.db.models import Q

from django_retention.backends.base import Busy
from django_retention.config.faults import Faults
from django_retention.config.options import Options
from django_retention.config.policies import parse_policies
from django_retention.config.settings import read_policies
from django_retention.config.tables import concrete
from django_retention.engine.run import Run
from django_retention.engine.runner import prune_tables
from django_retention.history import leases
from django_retention.history.attempts import attempt
from django_retention.history.clock import moment_of
from django_retention.history.database import rows
from django_retention.history.holds import Holds
from django_retention.models import PruneRun

MAX_AGE = timedelta(days=90)
BOUNDS = Options(max_duration=timedelta(seconds=1))
MOST_CLOSED = 100

logger = logging.getLogger("django_retention")


def clean_up(alias: str, run: Run, now: float) -> None:
    """Close dead runs and, unless a policy says otherwise, delete old ones. Never raises."""
    dead = Q(finished_at=None, alive_until__lt=now)
    old = Q(finished_at__lt=moment_of(now) - MAX_AGE)
    runs = rows(PruneRun, alias)
    try:
        with attempt(alias):
            if not runs.filter(dead | old).exists():
                return
            for run_id in list(runs.filter(dead).values_list("pk", flat=True)[:MOST_CLOSED]):
                leases.close_if_dead(alias, run_id)
        policies = [*read_policies(Faults()), *(job.policy for job in run.jobs)]
        if not any(concrete(policy.model) is PruneRun for policy in policies):
            _delete_old(alias, run)
    except Busy:
        return  # the next call will do it
    except Exception:
        logger.exception("The run history could not be cleaned up.")


def _delete_old(alias: str, run: Run) -> None:
    faults = Faults()
    options = {"max_age": MAX_AGE, "database": alias, "create_index": False}
    policies = parse_policies({PruneRun._meta.app_label: {"PruneRun": options}}, faults)
    own = Run(options=BOUNDS, cancel=run.cancel, watchers=[Holds(remembers=False)])
    prune_tables(own, policies, faults)
    own.raise_if_failed()
