"""The largest tables that no policy covers, and a first policy for each."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import connections, router
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import DateField, Model
from django.utils.translation import gettext as _

from django_retention.config.anchors import value_field
from django_retention.config.faults import Faults, Refusal
from django_retention.config.policies import Policy, parse_policies
from django_retention.config.registry import declarations
from django_retention.config.tables import concrete
from django_retention.plan.relations import build_graph
from django_retention.status.databases import inspector_for
from django_retention.status.databases.base import Size
from django_retention.status.measuring import describe

FIRST_AGE = "90d"
SECONDS_FOR_SIZES = 30
# Best first: the end of a row's life says more than its last change, and that than its start.
ANCHOR_NAMES = [
    re.compile(pattern)
    for pattern in (
        r"expir|finish|complet|closed|(^|_)(ended|end|done)(_|$)",
        r"updat|modif|last_",
        r"creat|insert|added|logged|record|occur|receiv|sent|timestamp|^(at|ts|time|date)$",
        r"ed_(at|on)$|_time$",
    )
]
NOT_AN_AGE = re.compile(r"birth|born|(^|_)dob(_|$)")


@dataclass(frozen=True, kw_only=True)
class Suggestion:
    database: str
    size: Size
    model: type[Model] | None
    anchor: str | None = None
    retention: dict[str, dict[str, Any]] | None = None  # entries for the setting
    note: str | None = None

    @property
    def snippet(self) -> str | None:
        entries = json.dumps(self.retention, ensure_ascii=False)[1:-1]
        return f"{entries}," if self.retention else None

    @property
    def name(self) -> str:
        table = self.size.table
        return table if self.database == "default" else f"{table} ({self.database})"

    def as_json(self) -> dict[str, Any]:
        return {
            "database": self.database,
            "table": self.size.table,
            "model": self.model and self.model._meta.label,
            "estimated_rows": self.size.rows,
            "estimated_bytes": self.size.bytes,
            "anchor": self.anchor,
            "retention": self.retention,
            "snippet": self.snippet,
            "note": self.note,
        }


@dataclass
class Suggestions:
    tables: list[Suggestion] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)  # by alias


def suggest(policies: Sequence[Policy], limit: int) -> Suggestions:
    found = Suggestions()
    models = apps.get_models(include_auto_created=True)
    aliases = {*map(router.db_for_write, models), *(policy.alias for policy in policies)}
    for alias in (alias for alias in connections if alias in aliases):
        try:
            found.tables += _uncovered(alias, policies)
        except Exception as error:
            found.errors[alias] = describe(error)
    found.tables.sort(key=lambda each: (-each.size.bytes, -each.size.rows, each.size.table))
    found.tables = [_with_policy(each) for each in found.tables[:limit]]
    return found


def _uncovered(alias: str, policies: Sequence[Policy]) -> Iterator[Suggestion]:
    inspector = inspector_for(alias)
    inspector.reach(SECONDS_FOR_SIZES)
    with inspector.time_limit(SECONDS_FOR_SIZES):
        sizes = inspector.sizes()
    models = {
        model._meta.db_table.strip('"`'): concrete(model)
        for model in apps.get_models(include_auto_created=True)
    }
    covered = {
        table.name.strip('"`')
        for policy in policies
        if policy.alias == alias
        for table in build_graph(policy, inspector.connection).tables
    }
    covered.add(MigrationRecorder.Migration._meta.db_table)
    for size in sizes:
        model = models.get(size.table)
        ours = model is not None and model._meta.app_label == "django_retention"
        if size.rows and size.table not in covered and not ours:
            yield Suggestion(database=alias, size=size, model=model)


def _with_policy(table: Suggestion) -> Suggestion:
    if (model := table.model) is None:
        return replace(table, note=_("No model describes it. `manage.py inspectdb` writes one."))
    if model._meta.label_lower == settings.AUTH_USER_MODEL.lower():
        return replace(table, note=_("Accounts do not expire by age alone."))
    # Later keys of a table name rows that are kept unless one asks, such as suspended runs.
    declared = next((each for each in declarations.values() if concrete(each.model) is model), None)
    anchor = declared.anchor if declared else _likely_anchor(model)
    if anchor is None:
        return replace(table, note=_no_anchor(model))
    domain = declared.domain if declared else model._meta.app_label
    key = declared.key if declared else model.__name__
    options: dict[str, Any] = {"max_age": FIRST_AGE} | ({} if declared else {"anchor": anchor})
    if table.database != router.db_for_write(model):
        options["database"] = table.database
    try:
        options |= _cascade(domain, key, options)
    except Refusal as refusal:
        return replace(table, note=refusal.message)
    return replace(table, anchor=anchor, retention={domain: {key: options}})


def _cascade(domain: str, key: str, options: dict[str, Any]) -> dict[str, list[str]]:
    faults = Faults()
    policies = parse_policies({domain: {key: options}}, faults)
    for fault in faults:
        raise fault.refusal
    everything = tuple(model._meta.label for model in apps.get_models())
    needed = {
        edge.child.label
        for policy in policies
        for edge in build_graph(replace(policy, cascade=everything)).edges
        if edge.needs_declaring and edge.child.label not in policy.declaration.cascade
    }
    return {"cascade": sorted(needed)} if needed else {}


def _likely_anchor(model: type[Model]) -> str | None:
    def rank(name: str) -> int:
        matches = (place for place, each in enumerate(ANCHOR_NAMES) if each.search(name.lower()))
        return next(matches, len(ANCHOR_NAMES))

    dates = [
        each.name
        for each in model._meta.concrete_fields
        if isinstance(value_field(each), DateField) and not NOT_AN_AGE.search(each.name.lower())
    ]
    return min(dates, key=rank, default=None)


def _no_anchor(model: type[Model]) -> str:
    parents = [each.related_model for each in model._meta.concrete_fields if each.is_relation]
    labels = sorted({each._meta.label for each in parents if isinstance(each, type)})
    if not labels:
        return _("It has no date field. A number of seconds needs `anchor` and `epoch`.")
    return _("It has no date field. Its rows may go with those of %s.") % ", ".join(labels)
