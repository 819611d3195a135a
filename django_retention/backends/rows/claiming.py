"""One batch of units: locks those that can go, asks again whether they may, and deletes them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from django.db import transaction

from django_retention.backends.base import Batch, FailedAfterCommit, Keeper
from django_retention.backends.rows.collector import Collector
from django_retention.backends.rows.removal import remove, tally
from django_retention.backends.rows.store import Key, Lock, Match, Store
from django_retention.backends.rows.units import TooMany, Units
from django_retention.plan.graph import Edge


@dataclass(frozen=True)
class Claim:
    units: Units
    kept: dict[Key, str] = field(default_factory=dict)  # each with what keeps it
    locked: int = 0
    released: Sequence[tuple[Edge, Match]] = ()  # the rows that the units' rows protected


def exceeds_limit(store: Store, error: BaseException | None) -> bool:
    while error is not None and not store.exceeds_limit(error):
        error = error.__cause__
    return error is not None


def screen(collector: Collector, keys: Sequence[Key]) -> tuple[list[Key], dict[Key, str]]:
    """The parents that look free, and those that are protected. Locks nothing."""
    try:
        units = collector.collect(keys)
        kept = collector.protected(units)
    except Exception as error:
        # A dry run has no batch in which to ask again.
        too_large = not collector.rehearsal and exceeds_limit(collector.store, error)
        if not (too_large or isinstance(error, TooMany)):
            raise
        if len(keys) == 1:
            return list(keys), {}  # its batch asks again, and passes over it if need be
        middle = len(keys) // 2
        first, second = screen(collector, keys[:middle]), screen(collector, keys[middle:])
        return first[0] + second[0], first[1] | second[1]
    return [key for key in units.parents if key not in kept], kept


def rehearse_units(collector: Collector, keys: list[Key]) -> tuple[Claim, Batch]:
    assert collector.rehearsal is not None
    units = collector.collect(keys)
    collector.measure(units)
    for table, rows in units.rows.items():
        collector.rehearsal.record(collector.plan.alias, table, rows)
    return Claim(units, released=collector.released(units)), tally(units)


def delete_units(
    collector: Collector, keys: list[Key], keepers: Sequence[Keeper]
) -> tuple[Claim, Batch]:
    plan = collector.plan
    committed: list[bool] = []
    batch = Batch()
    try:
        with collector.store.transaction(durable=bool(plan.receivers or keepers)):
            if plan.receivers:  # their own on_commit callbacks may raise
                transaction.on_commit(lambda: committed.append(True), plan.alias)
            claim = claim_units(collector, keys)
            if claim.units.parents:
                for keeper in keepers:
                    keeper.before_delete(claim.units)
                batch = remove(plan, claim.units)
                for keeper in keepers:
                    keeper.before_commit()
        committed.append(True)
        for keeper in keepers:
            keeper.after_commit()
    except Exception as error:
        if committed:
            raise FailedAfterCommit(batch) from error
        raise
    return claim, batch


def claim_units(collector: Collector, keys: list[Key]) -> Claim:
    kept: dict[Key, str] = {}
    locked: set[Key] = set()
    while True:
        units = collector.collect(keys)
        collector.measure(units)
        if collector.lock is Lock.OR_SKIP:
            locked |= collector.locked(units)
        locked |= collector.lock_rows_read(units)
        kept |= collector.protected(units)
        # Asked last, when nobody can refresh these rows any more.
        expired = set(collector.store.expired(keys))
        locked |= expired.difference(units.parents)
        keys = [key for key in units.parents if key in expired]
        keys = [key for key in keys if key not in kept and key not in locked]
        if len(keys) == len(units.parents):
            return Claim(units, kept, len(locked.difference(kept)), collector.released(units))
