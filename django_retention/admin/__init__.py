"""Register `PruneRunAdmin` and `HoldAdmin` on any other `AdminSite` in the same way."""

from django.contrib import admin

from django_retention.admin.holds import HoldAdmin, place_legal_hold
from django_retention.admin.runs import ProgressAdmin, PruneRunAdmin
from django_retention.models import Hold, Progress, PruneRun

__all__ = ["HoldAdmin", "ProgressAdmin", "PruneRunAdmin", "place_legal_hold"]

admin.site.register(Progress, ProgressAdmin)
admin.site.register(PruneRun, PruneRunAdmin)
admin.site.register(Hold, HoldAdmin)
