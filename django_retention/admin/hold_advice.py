"""What the hold form can tell about the tables that a hold is for."""

from contextlib import suppress
from typing import Any

from django.db import router
from django.db.models import QuerySet

from django_retention.backends import backend_for
from django_retention.config.settings import standing_policies
from django_retention.holds.matching import condition_of, model_of
from django_retention.models import Hold
from django_retention.plan.relations import unit_tables
from django_retention.status.report import PAGE


def pruned_models() -> dict[str, set[str]]:
    """The databases on which each model loses rows, by its label."""
    aliases: dict[str, set[str]] = {}
    for policy in standing_policies():
        for table in unit_tables(policy):
            if table.model and not table.model._meta.auto_created:
                aliases.setdefault(table.label, set()).add(policy.alias)
    return aliases


def matches_nothing(hold: Hold) -> bool:
    model = model_of(hold.model)
    matching: QuerySet[Any] = QuerySet(model).filter(condition_of(model, hold.match))
    # Only advice: a slow or unreachable table must not cost the hold.
    with suppress(Exception):
        for alias in pruned_models().get(hold.model) or [router.db_for_write(model)]:
            inspector = backend_for(alias).inspector()
            inspector.reach(PAGE.lookup)
            with inspector.time_limit(PAGE.lookup):
                found = matching.using(alias).exists()
            if found:
                return False
        return True
    return False
