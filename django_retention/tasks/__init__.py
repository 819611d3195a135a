"""The Celery task, on a site that has Celery. Other task queues import each app's `tasks` too."""

from importlib.util import find_spec

if find_spec("celery"):
    from django_retention.tasks.celery import prune_retention

    __all__ = ["prune_retention"]
