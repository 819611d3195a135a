from django.urls import path
from django.views.generic import RedirectView

# Loading the Celery app is what makes "Run now" hand its work to the worker.
import example.celery  # noqa: F401
from example.urls import urlpatterns as admin_urls

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:django_retention_progress")),
    *admin_urls,
]
