from typing import Any

from django.contrib.admin import AdminSite
from django.db import connections, transaction
from django.urls import URLPattern, path

from django_retention.admin import actions, progress
from django_retention.admin.base import AdminView

VIEWS: dict[str, tuple[str, type[AdminView]]] = {
    "progress": ("", progress.Progress),
    "board": ("board/", progress.Board),
    "pulse": ("pulse/", progress.Pulse),
    "preview": ("preview/", actions.Preview),
    "run": ("run/", actions.RunNow),
    "stop": ("stop/", actions.Stop),
    "pause": ("pause/", actions.Pause),
    "resume": ("resume/", actions.Resume),
    # Where "Recent actions" links a log entry whose object is `actions.LOGGED_OBJECT`.
    "logged": ("change/", progress.Progress),
}


def progress_urls(site: AdminSite) -> list[URLPattern]:
    return [
        path(f"progress/{route}", _wrapped(site, view), name=f"django_retention_{name}")
        for name, (route, view) in VIEWS.items()
    ]


def _wrapped(site: AdminSite, view_class: type[AdminView]) -> Any:
    view = site.admin_view(view_class.as_view(site=site))
    # ATOMIC_REQUESTS would forbid a prune, and fail the page for any database that is down.
    for alias in connections:
        view = transaction.non_atomic_requests(alias)(view)
    return view
