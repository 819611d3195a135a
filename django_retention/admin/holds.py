"""Legal holds. The model checks them; this adds a list of labels, and a warning for typos."""

import json
from typing import Any

from django import forms
from django.apps import apps
from django.contrib import admin, messages
from django.db import router
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from django_retention.config.errors import ConfigError
from django_retention.config.tables import find_labelled
from django_retention.config.targets import covers_tenants, current_tenant
from django_retention.models import Hold


class HoldForm(forms.ModelForm):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "model" not in self.fields:
            return
        from django_retention.admin.hold_advice import pruned_models  # not at start-up

        pruned = set(pruned_models())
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

    def clean_model(self) -> str:
        """A tenant's staff cannot hold a shared table, which would hold it for all."""
        label: str = self.cleaned_data["model"]
        if (tenant := current_tenant()) and (model := find_labelled(label)):
            from django_retention.history.places import check_tenant_has  # not at start-up

            try:
                check_tenant_has(tenant, router.db_for_write(model), model._meta.db_table)
            except ConfigError as error:
                raise forms.ValidationError(str(error)) from error
        return label


def _schema_field() -> list[str]:
    return ["schema"] if covers_tenants() and not current_tenant() else []


class HoldAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    form = HoldForm
    change_list_template = "django_retention/change_list.html"
    fields = ("model", "match", "reason", "until")
    list_display = ("model", "matching", "why", "created_at", "until", "is_in_force")
    list_filter = ("model",)
    search_fields = ("model", "reason")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Hold]:
        holds: QuerySet[Hold] = super().get_queryset(request)
        return holds.filter(schema=tenant) if (tenant := current_tenant()) else holds

    def get_fields(self, request: HttpRequest, obj: Hold | None = None) -> Any:
        return (*self.fields, *_schema_field())

    def get_list_display(self, request: HttpRequest) -> Any:
        return (*self.list_display, *_schema_field())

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
        from django_retention.admin.hold_advice import matches_nothing  # not at start-up

        super().save_model(request, obj, form, change)
        if not obj.in_force:
            messages.warning(request, _("This hold has ended, so it keeps nothing."))
        elif (current_tenant() or not covers_tenants()) and matches_nothing(obj):
            messages.warning(request, _("No row matches this hold so far. Check its values."))
