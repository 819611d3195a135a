"""The progress page, and the two URLs that its script polls."""

from typing import Any

from django.contrib.auth import get_user_model
from django.db import router
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.utils.translation import gettext as _

from django_retention.admin.base import CONTROL, AdminView
from django_retention.admin.rows import Row, live_figures
from django_retention.config.settings import standing_policies
from django_retention.models import Hold
from django_retention.status.activity import read_live_state
from django_retention.status.report import PAGE, build_report


class Progress(AdminView):
    def get(self, request: HttpRequest) -> HttpResponse:
        return self.page("progress.html", title=_("Retention progress"), **self.context())

    def context(self) -> dict[str, Any]:
        user = self.request.user
        report = build_report(
            standing_policies(), PAGE, reached=[router.db_for_read(get_user_model())]
        )
        sees_holds = self.site.is_registered(Hold) and any(
            user.has_perm(f"django_retention.{verb}_hold") for verb in ("view", "change")
        )
        names = ("preview", "run", "confirm", "stop", "pause", "resume", "board", "pulse")
        return {
            "report": report,
            "rows": [Row(table) for table in report.tables],
            "can_control": user.has_perm(CONTROL),
            "urls": {name: self.url(name) for name in names},
            "history_url": self.url("prunerun_changelist"),
            "holds_url": self.url("hold_changelist") if sees_holds else None,
        }


class Board(Progress):
    def get(self, request: HttpRequest) -> HttpResponse:
        return render(request, "django_retention/board.html", self.context())


class LiveFigures(AdminView):
    def get(self, request: HttpRequest) -> HttpResponse:
        live = read_live_state()
        tables = {str(table.pk): live_figures(table) for table in live.tables}
        return JsonResponse({"signature": live.signature, "tables": tables})
