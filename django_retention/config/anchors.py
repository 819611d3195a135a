"""The field that says how old a row is."""

from typing import Any

from django.db import models
from django.utils.translation import gettext as _

from django_retention.config.errors import Code, ConfigError
from django_retention.config.names import find, suggest

NUMBER_FIELDS = (models.IntegerField, models.FloatField, models.DecimalField)


def value_field(field: "models.Field[Any, Any]") -> "models.Field[Any, Any]":
    """The field that gives `field` its type."""
    return field.output_field if isinstance(field, models.GeneratedField) else field  # type: ignore[return-value]


def find_anchor(
    model: type[models.Model], name: str | None, epoch: str | None
) -> "models.Field[Any, Any]":
    fields = {field.name: field for field in model._meta.concrete_fields}
    dates = [key for key, each in fields.items() if isinstance(value_field(each), models.DateField)]
    if name is None:
        message = _("%s is not a declared growth table, so its policy needs an `anchor`.")
        raise ConfigError(Code.ANCHOR, message % model._meta.label, suggest("", dates))
    if (found := find(name, fields)) is None:
        message = _("%(model)s has no field `%(name)s`.")
        names = {"model": model._meta.label, "name": name}
        raise ConfigError(Code.ANCHOR, message % names, suggest(name, dates or fields))
    anchor = fields[found]
    if found in dates:
        if epoch:
            message = _("`epoch` is for number anchors, and `%s` holds dates.") % found
            raise ConfigError(Code.ANCHOR, message, _("Remove `epoch`."))
    elif not isinstance(value_field(anchor), NUMBER_FIELDS) or isinstance(anchor, models.AutoField):
        message = _("`%s` holds neither dates nor epoch times.") % found
        raise ConfigError(Code.ANCHOR, message, suggest("", dates))
    elif not epoch:
        message = _("`%s` is a number, and its unit is not given.") % found
        raise ConfigError(Code.ANCHOR, message, _('Add "epoch": "s" or "epoch": "ms".'))
    return anchor
