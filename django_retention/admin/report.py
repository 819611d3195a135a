"""The schedule report, as a page and as a download."""

import json
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.http import HttpRequest, HttpResponse
from django.utils.http import content_disposition_header
from django.utils.translation import gettext_lazy as _

from django_retention.admin.base import AdminView
from django_retention.status.schedule_report import ScheduleReport


class PeriodForm(forms.Form):
    since = forms.DateField(label=_("From"), required=False)
    until = forms.DateField(label=_("To"), required=False)
    since.widget = until.widget = forms.TextInput({"type": "date"})

    def clean(self) -> dict[str, Any]:
        days = self.cleaned_data
        if days.get("since") and days.get("until") and days["since"] > days["until"]:
            raise forms.ValidationError(_("The first day is after the last."))
        return days


class Report(AdminView):
    def get(self, request: HttpRequest) -> HttpResponse:
        form, title = PeriodForm(request.GET), _("Retention report")
        if not form.is_valid():
            return self.page("report.html", title=title, form=form)
        days = {name: day for name, day in form.cleaned_data.items() if day}
        report = ScheduleReport(**days, holds=request.user.has_perm("django_retention.view_hold"))
        match request.GET.get("format"):
            case "md":
                return _download(report, report.as_markdown(), "md", "text/markdown")
            case "json":
                text = json.dumps(report.as_json(), indent=2, ensure_ascii=False)
                return _download(report, text, "json", "application/json")
        query = f"{urlencode(days)}&" if days else ""
        return self.page(
            "report.html", title=title, form=form, sections=report.sections(), query=query
        )


def _download(report: ScheduleReport, text: str, suffix: str, kind: str) -> HttpResponse:
    name = f"retention-report-{report.made_at:%Y-%m-%d}.{suffix}"
    headers = {"Content-Disposition": content_disposition_header(True, name)}
    return HttpResponse(text, content_type=f"{kind}; charset=utf-8", headers=headers)
