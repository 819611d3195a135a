"""The history, read-only. It also brings the progress page's URLs to its site."""

import json
from typing import Any

from django.contrib import admin
from django.contrib.admin.utils import flatten
from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _

from django_retention.admin.base import VIEW
from django_retention.admin.urls import progress_urls
from django_retention.config.settings import standing_policies
from django_retention.config.targets import current_tenant
from django_retention.models import PruneRun, TableRun
from django_retention.status import words


class ReadOnly:
    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm(VIEW)

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission

    @admin.display(description=_("outcome"))
    def state(self, record: PruneRun | TableRun) -> str:
        return str(record.state.label)

    @admin.display(description=_("rows deleted"), ordering="deleted")
    def rows(self, record: PruneRun | TableRun) -> str:
        return words.number(record.deleted)


class TableRunInline(ReadOnly, admin.StackedInline):  # type: ignore[type-arg]
    model = TableRun
    fields = (
        ("state", "table", "place", "cutoff"),
        ("by_table", "skipped", "pace"),
        ("policy_in_force",),
        ("why", "remarks"),
    )
    readonly_fields = flatten(fields)

    @admin.display(description=_("database"))
    def place(self, record: TableRun) -> str:
        name = ".".join(filter(None, [record.database_name, record.schema]))
        return f"{record.database} ({name})" if name else record.database

    @admin.display(description=_("reason"))
    def why(self, record: TableRun) -> str:
        return record.explanation or "-"

    @admin.display(description=_("policy in force"))
    def policy_in_force(self, record: TableRun) -> str:
        return json.dumps(record.options, ensure_ascii=False)

    @admin.display(description=_("rows deleted"))
    def by_table(self, record: TableRun) -> str:
        if words.anonymized(record):
            return _("None. %s.") % words.rows_done(record)
        lines = [f"{table}: {words.number(rows)}" for table, rows in record.counts.items()]
        return "\n".join(lines) or "0"

    @admin.display(description=_("pace"))
    def pace(self, record: TableRun) -> str:
        return _("%(rate)s rows a second (batches: %(batches)s, seconds: %(seconds).1f)") % {
            "rate": words.number(record.rate or 0),
            "batches": words.number(record.batches),
            "seconds": record.seconds,
        }

    @admin.display(description=_("notices"))
    def remarks(self, record: TableRun) -> str:
        return "\n".join(record.notices) or "-"


class PolicyFilter(admin.SimpleListFilter):
    title = _("policy")
    parameter_name = "policy"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return sorted({(policy.name, policy.name) for policy in standing_policies()})

    def queryset(self, request: HttpRequest, queryset: QuerySet[PruneRun]) -> QuerySet[PruneRun]:
        if not self.value():
            return queryset
        return queryset.filter(pk__in=TableRun.objects.filter(policy=self.value()).values("run"))


class PruneRunAdmin(ReadOnly, admin.ModelAdmin):  # type: ignore[type-arg]
    change_list_template = "django_retention/change_list.html"
    list_display = ("started_at", "state", "rows", "duration", "source", "started_by")
    list_filter = ("outcome", "source", PolicyFilter)
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    inlines = (TableRunInline,)
    fields = (
        ("state", "rows", "started_at", "finished_at"),
        ("source", "started_by", "runner", "task_id"),
        ("stop_requested_at", "stop_requested_by"),
        ("options",),
    )
    readonly_fields = flatten(fields)

    def get_queryset(self, request: HttpRequest) -> QuerySet[PruneRun]:
        """A tenant's staff see the calls made in it. Of wider calls, Progress shows their part."""
        runs: QuerySet[PruneRun] = super().get_queryset(request)
        return runs.filter(schema=tenant) if (tenant := current_tenant()) else runs

    def get_urls(self) -> list[URLPattern]:
        return [*progress_urls(self.admin_site), *super().get_urls()]

    @admin.display(description=_("duration"))
    def duration(self, run: PruneRun) -> str | None:
        return words.span(run.finished_at - run.started_at, depth=2) if run.finished_at else None
