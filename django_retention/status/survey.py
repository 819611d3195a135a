"""Measures the tables of all policies, within one limit of time."""

from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from time import monotonic

from django_retention.config.policies import Policy
from django_retention.plan.expiry import current_time
from django_retention.status.measuring import Limits, Measurement, Measurer, describe
from django_retention.status.threads import no_answer, on_each


def survey(
    policies: Sequence[Policy],
    *,
    grace: timedelta,
    limits: Limits,
    has_history: bool,
    reached: Collection[str],
) -> dict[Policy, Measurement]:
    now, end = current_time(), monotonic() + limits.total
    found = {
        policy: Measurement(
            cutoff=now - policy.max_age, self_pruning=None if policy.strategy == "ttl" else False
        )
        for policy in policies
    }
    tables: dict[str, list[Policy]] = {}
    for policy in policies:
        tables.setdefault(policy.alias, []).append(policy)
    errors: dict[str, str | None] = {alias: no_answer(alias) for alias in tables}

    def measure(alias: str) -> None:
        try:
            with closing(Measurer(alias, grace, limits, has_history=has_history)) as measurer:
                measurer.inspector.reach(limits.lookup)
                errors[alias] = None
                for policy in tables[alias]:
                    if monotonic() < end:
                        measurer.measure(policy, found[policy])
        except Exception as error:
            errors[alias] = describe(error)

    on_each(tables, measure, end, reached)
    # Copies, since a late thread goes on writing.
    return {
        policy: replace(found[policy], error=errors[alias] or found[policy].error)
        for alias in tables
        for policy in tables[alias]
    }
