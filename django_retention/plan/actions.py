"""What each of Django's `on_delete` handlers does, without running it."""

from collections.abc import Callable
from typing import Any

from django.db import models
from django.utils.translation import gettext as _

from django_retention.config.errors import Code, ConfigError
from django_retention.plan.graph import Action

DATABASE_RULES = {
    "CASCADE": Action.CASCADE,
    "SET NULL": Action.DATABASE_SET,
    "SET DEFAULT": Action.DATABASE_SET,
    "RESTRICT": Action.RESTRICT,
    "NO ACTION": Action.RESTRICT,
}
HANDLERS: dict[str, Action | None] = {
    "django.db.models.deletion.CASCADE": Action.CASCADE,
    "django.db.models.deletion.PROTECT": Action.PROTECT,
    "django.db.models.deletion.RESTRICT": Action.RESTRICT,
    "django.db.models.deletion.SET_NULL": Action.SET,
    "django.db.models.deletion.SET_DEFAULT": Action.SET,
    "django.db.models.deletion.SET.<locals>.set_on_delete": Action.SET,
    "django.db.models.deletion.DO_NOTHING": None,
}


def _handler(field: Any) -> Any:
    handler = field.remote_field.on_delete
    # django-polymorphic wraps the handlers of its models' foreign keys.
    return handler.action if type(handler).__module__.startswith("polymorphic.") else handler


def is_database_level(field: Any) -> bool:
    return type(_handler(field)).__name__ == "DatabaseOnDelete"


def action_of(field: Any) -> Action | None:
    handler = _handler(field)
    if is_database_level(field):
        return DATABASE_RULES[handler.operation]
    name = f"{handler.__module__}.{getattr(handler, '__qualname__', type(handler).__name__)}"
    if name not in HANDLERS:
        message = _("%(field)s has its own on_delete, %(name)s, so what it deletes is unknown.")
        hint = _(
            "Use one of Django's handlers, and move the rest into a pre_delete receiver. Or, if "
            "its rows may go with their parent, declare the table in your app's retention.py "
            "with register(..., follow=[%s]), and name them in `cascade`."
        )
        spelt = f'{field.model.__name__}._meta.get_field("{field.name}")'
        raise ConfigError(Code.RELATION, message % {"field": field, "name": name}, hint % spelt)
    return HANDLERS[name]


def value_of(field: Any) -> Callable[[], Any]:
    """What a handler whose action is SET writes."""
    handler = _handler(field)
    if handler is models.SET_NULL:
        return lambda: None
    value = field.get_default if handler is models.SET_DEFAULT else handler.deconstruct()[1][0]
    return value if callable(value) else lambda: value
