from django.contrib import admin
from django.urls import path

from django_retention.admin import PruneRunAdmin
from django_retention.models import PruneRun

ops = admin.AdminSite(name="ops")
ops.register(PruneRun, PruneRunAdmin)

urlpatterns = [path("admin/", admin.site.urls), path("ops/", ops.urls)]
