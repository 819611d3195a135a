"""What a hold's `model` and `match` mean, and whether they still fit."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from django.apps import apps
from django.core.exceptions import FieldError
from django.db.models import Model, Q
from django.db.models.constants import LOOKUP_SEP
from django.utils.translation import gettext as _

from django_retention import compat
from django_retention.config.errors import Code, ConfigError
from django_retention.config.filters import resolve_filter
from django_retention.config.names import suggest
from django_retention.config.tables import find_labelled

MOST_VALUES = 1000


class Relation(NamedTuple):
    path: str
    field: Any
    keys: list[Any] | None  # of the rows that it points at, if the match spells them out


def model_of(label: str) -> type[Model]:
    if model := find_labelled(str(label)):
        return model
    hint = suggest(str(label), (model._meta.label for model in apps.get_models()))
    raise ConfigError(Code.UNKNOWN_TABLE, _("No installed model is labelled `%s`.") % label, hint)


def condition_of(model: type[Model], match: object) -> Q:
    # A filter may also be the path of a function, which nobody may have us call from a form.
    if not isinstance(match, Mapping):
        hint = _('For example: {"customer_id": 42}')
        raise ConfigError(Code.FILTER, _("`match` must map field names to values."), hint)
    if size_of(match) > MOST_VALUES:
        message = _("A hold takes at most %d values.") % MOST_VALUES
        raise ConfigError(Code.FILTER, message, _("Spread them over several holds."))
    for lookup, value in match.items():
        is_list = str(lookup).strip().endswith("__in") and isinstance(value, list)
        if is_list and (not value or None in value):
            message = _("In `%s`, an empty list or a null would hold nothing.") % lookup
            raise ConfigError(Code.FILTER, message, _("List the values, or use `__isnull`."))
    return resolve_filter(model, match)


def size_of(match: Mapping[str, Any]) -> int:
    return sum(len(value) if isinstance(value, list) else 1 for value in match.values())


def relations_of(model: type[Model], match: Mapping[str, Any]) -> Iterator[Relation]:
    """Each relation that the match reads or passes through, as far as it fits the model."""
    for lookup, value in match.items() if isinstance(match, Mapping) else ():
        names = lookup.strip().split(LOOKUP_SEP)
        for length in range(1, len(names) + 1):
            try:
                _path, field, rest = compat.follow_path(model, names[:length])
            except FieldError:
                break
            if rest or not field.is_relation:
                break
            test = LOOKUP_SEP.join(names[length:]) or "exact"
            keys = {"exact": [value], "in": value, "isnull": [None] if value else None}.get(test)
            yield Relation(LOOKUP_SEP.join(names[:length]), field, keys)
