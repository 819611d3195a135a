"""Register `PruneRunAdmin` and `HoldAdmin` on any other `AdminSite` in the same way."""

from django.contrib import admin

from django_retention.admin.holds import HoldAdmin
from django_retention.admin.runs import PruneRunAdmin
from django_retention.models import Hold, PruneRun

__all__ = ["HoldAdmin", "PruneRunAdmin"]

admin.site.register(PruneRun, PruneRunAdmin)
admin.site.register(Hold, HoldAdmin)
