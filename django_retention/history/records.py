"""The field values of `PruneRun` and `TableRun`."""

import math
import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import timedelta
from getpass import getuser
from typing import Any

from django.db.models import Field, Model, Q, QuerySet

from django_retention.config.durations import format_limit
from django_retention.config.policies import Policy
from django_retention.config.targets import current_tenant
from django_retention.engine.run import Run
from django_retention.engine.table import TableRunner
from django_retention.history import Origin
from django_retention.models import Outcome
from django_retention.reasons import Reason

LONGEST_NAME = 255
LONGEST_TEXT = 10_000
MOST_ITEMS = 100


def run_fields(run: Run, origin: Origin, *, indexes_only: bool) -> dict[str, Any]:
    return {
        "source": origin.source,
        "schema": current_tenant(),
        "started_by": text(origin.by or _process_user(), LONGEST_NAME),
        "task_id": text(origin.task_id, LONGEST_NAME),
        "runner": text(f"{socket.gethostname()}:{os.getpid()}", LONGEST_NAME),
        "options": _plain(run.options._asdict()) | ({"indexes_only": True} if indexes_only else {}),
    }


def identity_fields(table: TableRunner) -> dict[str, Any]:
    return {
        "policy": table.policy.name,
        **(table.target.columns if table.target else {"database": table.alias}),
        "table": table.graph.root.name,
        "options": _in_force(table.policy),
    }


def progress_fields(table: TableRunner) -> dict[str, Any]:
    deleted = dict(table.deleted)  # a copy, since another thread may be counting
    return {
        "parents": table.parents,
        "batches": table.batches,
        "deleted": sum(deleted.values()),
        "counts": {table.name: rows for table, rows in deleted.items()},
        "skipped": table.skipped.total(),
    }


def result_fields(table: TableRunner) -> dict[str, Any]:
    return {
        **progress_fields(table),
        "seconds": table.seconds,
        "outcome": outcome_of(table),
        "reason": table.reason.value if table.reason else "",
        "error": text(table.error_text or ""),
        "notices": [text(notice) for notice in table.notices],
    }


def outcome_of(*tables: TableRunner) -> Outcome:
    reasons = {table.reason for table in tables}
    if any(table.error for table in tables):
        return Outcome.FAILED
    if Reason.CANCELLED in reasons or not all(table.finished for table in tables):
        return Outcome.STOPPED
    return Outcome.DONE if reasons == {None} else Outcome.PARTIAL


def text(value: object, longest: int = LONGEST_TEXT) -> str:
    """What every database can store: no NUL and no lone surrogate."""
    return str(value).replace("\0", "\\0").encode(errors="backslashreplace").decode()[:longest]


def _process_user() -> str:
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getuser()
    return ""


def _in_force(policy: Policy) -> dict[str, Any]:
    declared = policy.declaration
    options = {each.name: getattr(policy, each.name) for each in fields(policy)}
    options["anchor"] = ", ".join(anchor.path for anchor in policy.anchors)
    options["max_age"] = policy.age_text
    options["anonymize"] = {field.name: new for field, new in policy.anonymize.items()} or None
    options |= {"declared_filter": declared.filter, "protect": declared.protect}
    options |= {"model": policy.model._meta.label, "cascade": [*declared.cascade, *policy.cascade]}
    return {
        name: _plain(value)
        for name, value in options.items()
        if value is not None
        and name
        not in {
            "declaration",
            "path",
            "stated",
            "inherits",
            "earlier",
            "anchors",
            "row_ages",
            "days",
        }
    }


def _plain(value: Any) -> Any:
    """As JSON for people to read. It evaluates no queryset, as `repr` would."""
    match value:
        case None | bool():
            return value
        case int() | float() if abs(value) < 2**53 and math.isfinite(value):
            return value
        case timedelta():
            return format_limit(value) if value >= timedelta() else str(value)
        case Q():
            return {"NOT " * value.negated + value.connector: _plain(value.children)}
        case Mapping():
            return {text(name): _plain(each) for name, each in value.items()}
        case list() | tuple() | set() | frozenset():
            shown = [_plain(each) for each in list(value)[:MOST_ITEMS]]
            return [*shown, "…"] if len(value) > MOST_ITEMS else shown
        case QuerySet():
            return f"<query of {value.model._meta.label}>"
        case Model():
            return text(f"<{value._meta.label} {value.pk}>")
        case Field():
            return value.name
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}.{value.__qualname__}"
    if is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in fields(value)}
    return f"<{type(value).__name__}>" if hasattr(value, "resolve_expression") else text(value)
