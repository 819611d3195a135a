from typing import Any

from django.contrib.admin import AdminSite
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponseBase, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import reverse
from django.views import View

VIEW = "django_retention.view_prunerun"
CONTROL = "django_retention.control_retention"


class AdminView(View):
    site: AdminSite = None  # type: ignore[assignment]
    permissions: tuple[str, ...] = (VIEW,)

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        if not request.user.has_perms(self.permissions):
            raise PermissionDenied
        request.current_app = self.site.name
        return super().dispatch(request, *args, **kwargs)

    def page(self, template: str, **context: Any) -> TemplateResponse:
        context = self.site.each_context(self.request) | context
        return TemplateResponse(self.request, f"django_retention/{template}", context)

    def url(self, name: str, *args: object) -> str:
        return reverse(f"admin:django_retention_{name}", args=args, current_app=self.site.name)

    def to_progress(self, query: str = "") -> HttpResponseRedirect:
        return HttpResponseRedirect(self.url("progress") + query)
