from django.contrib import admin
from django.urls import path

from django_retention.admin import HoldAdmin, PruneRunAdmin, place_legal_hold
from django_retention.models import Hold, PruneRun
from tests.testapp.models import Event

ops = admin.AdminSite(name="ops")
ops.register(PruneRun, PruneRunAdmin)
legal = admin.AdminSite(name="legal")
legal.register(Hold, HoldAdmin)
legal.register(Event, actions=[place_legal_hold])

urlpatterns = [path("admin/", admin.site.urls), path("ops/", ops.urls), path("legal/", legal.urls)]
