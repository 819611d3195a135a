"""Figures and times, as the page and the command say them."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from django.utils.formats import number_format
from django.utils.timesince import timesince
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_retention.config.keep_last import Ranking
from django_retention.config.policies import Policy
from django_retention.history.db import seconds_of
from django_retention.models import TableRun
from django_retention.plan.expiry import EPOCH, current_time

if TYPE_CHECKING:
    from django_retention.rows.store import Estimate

TRUSTED_DIGITS = 3


def number(value: float) -> str:
    return number_format(round(value), force_grouping=True)


def row_count(rows: int) -> str:
    return ngettext("%s row", "%s rows", rows) % number(rows)


def about(rows: int) -> str:
    return _("about %s") % number(round(rows, TRUSTED_DIGITS - len(str(rows))))


def estimate(found: "Estimate | None") -> str:
    if found is None:
        return _("unknown")
    return number(found.rows) if found.exact else about(found.rows)


def span(length: timedelta, depth: int = 1) -> str:
    if (seconds := max(round(length.total_seconds()), 0)) < 120:
        return ngettext("%d second", "%d seconds", seconds) % seconds
    if length >= timedelta(days=2):  # in days, as ages are
        return ngettext("%s day", "%s days", length.days) % number(length.days)
    return timesince(EPOCH, EPOCH + timedelta(seconds=seconds), depth=depth)


def since(moment: datetime) -> timedelta:
    return timedelta(seconds=current_time().timestamp() - seconds_of(moment))


def ago(moment: datetime) -> str:
    length = since(moment)
    return _("%s ago") % span(length) if length.total_seconds() >= 2 else _("just now")


def anonymized(run: TableRun) -> int:
    """Such a run counts its rows as `parents`, and deletes none."""
    return 0 if run.deleted else run.parents


def rows_done(run: TableRun) -> str:
    rows = row_count(run.parents)
    return _("%s anonymised") % rows if anonymized(run) else rows


def progress(run: TableRun) -> str:
    if run.backlog is None and not run.parents:
        return _("Preparing the index")
    counts = {"rows": number(run.parents), "total": about(run.parents + (run.remaining or 0))}
    parts = [_("%(rows)s of %(total)s rows") % counts if run.remaining else row_count(run.parents)]
    if run.rate:
        parts.append(_("%s a second") % number(run.rate))
    if run.time_left:
        parts.append(_("about %s left") % span(run.time_left, depth=2))
    return " · ".join(parts)


def traits(policy: Policy) -> list[str]:
    """The options that change which rows go, or what becomes of them."""
    found = {
        _("filtered"): policy.filter is not None or policy.declaration.filter is not None,
        _("the rows of no rule above"): bool(policy.earlier),
        _("anonymises %s") % _names(policy.anonymize): bool(policy.anonymize),
        _("deletes the orphans of %s") % _names(policy.orphans): bool(policy.orphans),
        _("drops partitions"): policy.strategy == "partitions",
        _("TTL index"): policy.strategy == "ttl",
        _keeps(policy.keep_last): policy.keep_last is not None,
        _("archives to %s") % policy.archive: policy.archive is not None,
        _("deletes files"): policy.delete_files,
        _("reason: %s") % policy.reason: bool(policy.reason),
    }
    return [text for text, applies in found.items() if applies]


def _keeps(ranking: Ranking | None) -> str:
    if ranking is None:
        return ""
    message = (
        _("keeps the last %(count)s per %(group)s")
        if ranking.per
        else _("keeps the last %(count)s")
    )
    return message % {
        "count": number(ranking.count),
        "group": _names(ranking.per),
    }


def _names(fields: Iterable[Any]) -> str:
    return ", ".join(field.name for field in fields)
