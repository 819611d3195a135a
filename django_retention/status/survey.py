"""Measures the tables of all policies, within one limit of time."""

from collections import deque
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from time import monotonic

from django.db import connections

from django_retention.config.faults import Faults
from django_retention.config.policies import Policy
from django_retention.config.settings import read_policies
from django_retention.plan.expiry import current_time
from django_retention.plan.schedule import Schedule
from django_retention.status.measuring import Limits, Measurement, Measurer, describe
from django_retention.status.threads import no_answer, on_each

TABLES_FOR_MORE_THREADS = 16
THREADS = 3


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
    waiting: dict[str, deque[Policy]] = {}
    for policy in policies:
        waiting.setdefault(policy.alias, deque()).append(policy)
    given = {(policy.name, policy.model) for policy in policies}
    others = (each for each in read_policies(Faults()) if (each.name, each.model) not in given)
    in_force = [*policies, *others]
    answered: set[str] = set()
    errors = {alias: no_answer(alias) for alias in waiting}

    def measure(alias: str) -> None:
        try:
            measurer = Measurer(alias, Schedule(in_force), grace, limits, has_history=has_history)
            with closing(measurer):
                measurer.inspector.reach(limits.lookup)
                answered.add(alias)
                while monotonic() < end and (policy := _next(waiting[alias])):
                    measurer.measure(policy, found[policy])
        except Exception as error:
            errors[alias] = describe(error)

    threads = [alias for alias, queue in waiting.items() for _ in range(_threads(alias, queue))]
    on_each(threads, measure, end, reached)
    # Copies, since a late thread goes on writing.
    return {
        policy: replace(
            each, error=each.error if policy.alias in answered else errors[policy.alias]
        )
        for policy, each in found.items()
    }


def _threads(alias: str, policies: Collection[Policy]) -> int:
    """Most of a table's time is spent waiting for the server, where there is one."""
    many = len(policies) >= TABLES_FOR_MORE_THREADS
    return THREADS if many and connections[alias].vendor != "sqlite" else 1


def _next(queue: deque[Policy]) -> Policy | None:
    try:
        return queue.popleft()
    except IndexError:
        return None
