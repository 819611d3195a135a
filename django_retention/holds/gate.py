"""Puts the legal holds in force before every batch."""

import time
from collections.abc import MutableMapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from weakref import WeakKeyDictionary

from django.db import Error, router

from django_retention.backends import backend_for
from django_retention.config.targets import covers_tenants, tenant_alias
from django_retention.engine.hooks import Gate
from django_retention.engine.run import Run
from django_retention.engine.table import TableRunner
from django_retention.history import changes
from django_retention.history.db import attempt, migrated, rows, seconds_of
from django_retention.history.places import tenant_has
from django_retention.holds.guards import HoldSet, Terms
from django_retention.holds.validation import ttl_refusal
from django_retention.models import Hold
from django_retention.plan.guards import Guard
from django_retention.plan.plans import Plan
from django_retention.plan.target import Target
from django_retention.rows.store import Busy


@dataclass(frozen=True)
class _Reading:
    fresh_until: float
    change: object
    terms: list[Terms]
    guards: MutableMapping[Plan, list[Guard]] = field(default_factory=WeakKeyDictionary)
    in_force: dict[tuple[datetime, Target], HoldSet] = field(default_factory=dict)


class Holds(Gate):
    def __init__(self, *, remembers: bool = True) -> None:
        """A runner may remember them only while its run is recorded as live."""
        self._fresh_seconds = changes.HOLDS_FRESH_SECONDS if remembers else 0
        self._alias = router.db_for_write(Hold)
        self._reading = _Reading(0, None, [])
        self._gone: dict[tuple[str, str], bool] = {}

    def check(self, run: Run) -> None:
        if run.options.dry_run and run.tables:
            try:
                self._read()
            except (Busy, Error):
                return  # each table meets it again, and reports it

    def admit(self, table: TableRunner) -> None:
        """A hold that cannot be honoured stops the table before any index is built."""
        held = table.plan and self.guards(table.plan)
        if held and table.policy.strategy == "ttl" and not table.policy.one_off:
            raise ttl_refusal(table.policy.model)

    def guards(self, plan: Plan) -> list[Guard]:
        reading = self._reading
        if time.monotonic() >= reading.fresh_until or reading.change is not changes.changes.latest:
            reading = self._read()
        if not reading.terms:
            return []
        if plan not in reading.guards:
            # The call's own "now", the earlier of two clocks, so that no hold ends early.
            if (key := (plan.now, plan.target)) not in reading.in_force:
                now = plan.now.timestamp()
                terms = [t for t in reading.terms if t.until is None or seconds_of(t.until) > now]
                terms = [
                    t for t in terms if t.schema in {"", plan.target.schema} or self._is_gone(t)
                ]
                reading.in_force[key] = HoldSet(terms)
            reading.guards[plan] = reading.in_force[key].guards(plan, backend_for(plan.alias))
        return reading.guards[plan]

    def _is_gone(self, hold: Terms) -> bool:
        """A hold whose tenant was renamed could be for any, so it holds in all."""
        if (key := (hold.schema, hold.table)) not in self._gone:
            self._gone[key] = not (covers_tenants() and tenant_has(key[0], tenant_alias(), key[1]))
        return self._gone[key]

    def _read(self) -> _Reading:
        fresh_until = time.monotonic() + self._fresh_seconds
        change = changes.changes.latest
        with migrated(self._alias, Hold), attempt(self._alias):
            found = rows(Hold, self._alias).order_by("pk").values_list(*Terms._fields)
            terms = list(map(Terms._make, found))
        reading = self._reading if terms == self._reading.terms else _Reading(0, None, terms)
        reading = self._reading = replace(reading, fresh_until=fresh_until, change=change)
        return reading
