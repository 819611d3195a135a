"""Legal holds. The model checks them; this adds a list of labels, and a warning for typos."""

import json
from contextlib import suppress
from typing import Any

from django import forms
from django.apps import apps
from django.contrib import admin, messages
from django.db import router
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from django_retention.history.matching import condition_of, model_of
from django_retention.models import Hold
from django_retention.plan.relations import build_graph
from django_retention.status.databases import inspector_for
from django_retention.status.report import PAGE, standing_policies


class HoldForm(forms.ModelForm):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "model" not in self.fields:
            return
        pruned = set(_pruned_models())
        # Its own label stays on offer, even if the model has gone.
        others = {model._meta.label for model in apps.get_models()} | {self.instance.model}
        self.fields["model"].widget = forms.Select(
            choices=[
                ("", "---------"),
                (_("Under a policy"), [(label, label) for label in sorted(pruned)]),
                (_("Other models"), [(label, label) for label in sorted(others - pruned - {""})]),
            ]
        )
        for name in ("match", "reason"):
            self.fields[name].widget.attrs["rows"] = 4


class HoldAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    form = HoldForm
    change_list_template = "django_retention/change_list.html"
    fields = ("model", "match", "reason", "until")
    list_display = ("model", "matching", "why", "created_at", "until", "is_in_force")
    list_filter = ("model",)
    search_fields = ("model", "reason")

    @admin.display(description=_("match"))
    def matching(self, hold: Hold) -> str:
        text = json.dumps(hold.match, ensure_ascii=False) if hold.match else str(_("every row"))
        return Truncator(text).chars(80)

    @admin.display(description=_("reason"))
    def why(self, hold: Hold) -> str:
        return Truncator(hold.reason).chars(80)

    @admin.display(description=_("in force"), boolean=True)
    def is_in_force(self, hold: Hold) -> bool:
        return hold.in_force

    def save_model(self, request: HttpRequest, obj: Hold, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if not obj.in_force:
            messages.warning(request, _("This hold has ended, so it keeps nothing."))
        elif _matches_nothing(obj):
            messages.warning(request, _("No row matches this hold so far. Check its values."))


def _pruned_models() -> dict[str, set[str]]:
    """The databases on which each model loses rows, by its label."""
    aliases: dict[str, set[str]] = {}
    for policy in standing_policies():
        for table in build_graph(policy).tables:
            if table.model and not table.model._meta.auto_created:
                aliases.setdefault(table.label, set()).add(policy.alias)
    return aliases


def _matches_nothing(hold: Hold) -> bool:
    model = model_of(hold.model)
    matching: QuerySet[Any] = QuerySet(model).filter(condition_of(model, hold.match))
    # Only advice: a slow or unreachable table must not cost the hold.
    with suppress(Exception):
        for alias in _pruned_models().get(hold.model) or [router.db_for_write(model)]:
            inspector = inspector_for(alias)
            inspector.reach(PAGE.lookup)
            with inspector.time_limit(PAGE.lookup):
                found = matching.using(alias).exists()
            if found:
                return False
        return True
    return False
