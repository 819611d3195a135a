"""One runner for each table.

A table's record is its lease: a unique column holds the table's key. The lease is good for as
long as the record's run is alive, so one heartbeat renews all of a run's leases.
"""

from uuid import UUID

from django.db import IntegrityError

from django_retention.history.db import attempt, moment_of, rows, server_seconds
from django_retention.models import Outcome, PruneRun, TableRun

LEASE_SECONDS = 40.0

# Runs of this process that are over, but could not write that down.
abandoned: set[UUID] = set()


def acquire(alias: str, record: TableRun) -> bool:
    """Insert the record, unless a live run has its lease."""
    if _insert(alias, record):
        return True
    with attempt(alias):
        for run_id in (
            rows(TableRun, alias).filter(lease=record.lease).values_list("run", flat=True)
        ):
            if not close_if_dead(alias, run_id):
                return False
    return _insert(alias, record)


def close_if_dead(alias: str, run_id: UUID) -> bool:
    """Close the records of a run that is no longer alive, and free its leases."""
    now = server_seconds(alias)
    ending = {"outcome": Outcome.INTERRUPTED, "finished_at": moment_of(now)}
    running = rows(PruneRun, alias).filter(pk=run_id, outcome=Outcome.RUNNING)
    lapsed = running if run_id in abandoned else running.filter(alive_until__lt=now)
    # The heartbeat is conditional on the same row, so only one of the two updates matches.
    if not (lapsed.exists() and lapsed.update(**ending)) and running.exists():
        return False
    records = rows(TableRun, alias).filter(run=run_id)
    records.filter(outcome=Outcome.RUNNING).update(**ending)
    deleted = sum(records.values_list("deleted", flat=True))
    rows(PruneRun, alias).filter(pk=run_id, outcome=Outcome.INTERRUPTED).update(deleted=deleted)
    for record_id, lease in list(records.values_list("pk", "lease")):
        if lease != record_id.hex:
            records.filter(pk=record_id).update(lease=record_id.hex)
    return True


def _insert(alias: str, record: TableRun) -> bool:
    try:
        with attempt(alias):
            rows(TableRun, alias).bulk_create([record])
    except IntegrityError:
        return False
    return True
