"""The history packages that keep earlier values of a field, which anonymising does not reach."""

from collections.abc import Collection, Iterator
from typing import Any

from django.apps import apps
from django.db.models import Model
from django.utils.translation import gettext as _

from django_retention.config.errors import listing
from django_retention.config.tables import concrete

Copies = Iterator[tuple[type[Model], Collection[str]]]  # a history's model, and the fields it holds


def history_notices(model: type[Model], names: Collection[str]) -> list[str]:
    """For a dry run that would anonymise these fields. It runs no query."""
    message = _(
        "%(history)s keeps earlier values of %(fields)s, which are not anonymised with this "
        "table. Give it a rule of its own."
    )
    notices = [
        message % {"history": history._meta.label, "fields": listing(copied)}
        for tracked in apps.get_models()
        if issubclass(tracked, concrete(model)) or issubclass(model, concrete(tracked))
        for find in (_simple_history, _pghistory, _auditlog, _reversion)
        for history, held in find(tracked)
        if (copied := [name for name in names if name in held])
    ]
    return list(dict.fromkeys(notices))


def _simple_history(tracked: type[Model]) -> Copies:
    if manager := getattr(tracked._meta, "simple_history_manager_attribute", None):
        history = getattr(tracked, manager).model
        yield history, _names(history)


def _pghistory(tracked: type[Model]) -> Copies:
    for event in apps.get_models():
        if getattr(event, "pgh_tracked_model", None) is tracked:
            yield event, _names(event)


def _auditlog(tracked: type[Model]) -> Copies:
    if apps.is_installed("auditlog"):
        from auditlog import get_logentry_model
        from auditlog.registry import auditlog

        if auditlog.contains(tracked):
            options = auditlog.get_model_fields(tracked)
            included = options["include_fields"] or _names(tracked)
            yield get_logentry_model(), {*included} - {*options["exclude_fields"]}


def _reversion(tracked: type[Model]) -> Copies:
    if apps.is_installed("reversion"):
        from reversion import is_registered
        from reversion.models import Version

        if is_registered(tracked):
            yield Version, _names(tracked)


def _names(model: Any) -> set[str]:
    return {field.name for field in model._meta.concrete_fields}
