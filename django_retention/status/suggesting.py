"""The largest tables that no policy covers."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from typing import Any

from django.apps import apps
from django.db import connections, router
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import Model
from django.utils.translation import gettext as _

from django_retention.backends import backend_for
from django_retention.backends.inspector import Size
from django_retention.config.errors import ConfigErrors
from django_retention.config.parsing import parse_policies
from django_retention.config.policies import Policy
from django_retention.config.tables import concrete
from django_retention.plan.relations import unit_tables
from django_retention.status.measuring import Limits, describe, measure_tables
from django_retention.status.proposing import Proposal, propose

SECONDS_FOR_SIZES = 30
TRIAL = Limits(lookup=10, search=0.1, total=30, scans=False)


@dataclass(frozen=True, kw_only=True)
class Suggestion:
    database: str
    size: Size
    model: type[Model] | None
    proposal: Proposal = field(default_factory=Proposal)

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
            **asdict(self.proposal),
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
    found.tables = [
        replace(each, proposal=_vetted(each, policies)) for each in found.tables[:limit]
    ]
    return found


def _vetted(table: Suggestion, standing: Sequence[Policy]) -> Proposal:
    """The proposal, unless it would replace a standing policy or a prune would refuse it."""
    proposal = propose(table.model, table.database)
    policies = parse_policies(proposal.retention or {}, ConfigErrors())
    names = {policy.name for policy in policies}
    notes = [
        _("Its policy is for the database `%s`.") % each.alias
        for each in standing
        if each.name in names
    ]
    if policies and not notes:
        measured = measure_tables(
            policies, grace=timedelta(0), limits=TRIAL, has_history=False, reached=[table.database]
        )
        notes = [" ".join(each.error.split()) for each in measured.values() if each.error]
    return replace(proposal, retention=None, note=notes[0]) if notes else proposal


def _uncovered(alias: str, policies: Sequence[Policy]) -> Iterator[Suggestion]:
    inspector = backend_for(alias).inspector()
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
        for table in unit_tables(policy)
    }
    covered.add(MigrationRecorder.Migration._meta.db_table)
    for size in sizes:
        model = models.get(size.table)
        ours = model is not None and model._meta.app_label == "django_retention"
        if size.rows and size.table not in covered and not ours:
            yield Suggestion(database=alias, size=size, model=model)
