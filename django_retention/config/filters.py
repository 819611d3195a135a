"""Filters. A lookup that would mislead is refused, since it decides what is deleted."""

from collections.abc import Iterator, Mapping
from typing import Any

from django.core.exceptions import FieldDoesNotExist
from django.db.models import Field, Model, Q
from django.db.models.constants import LOOKUP_SEP
from django.utils.module_loading import import_string
from django.utils.translation import gettext as _

from django_retention.compat import filtered_query, follow_path, joined_fields
from django_retention.config.errors import Code, ConfigError, ModelConfigError
from django_retention.config.registry import FilterSource

FIELDS_THAT_HOLD_LISTS = {"JSONField", "ArrayField", "CompositePrimaryKey"}


def check_filter(model: type[Model], source: object) -> None:
    """Validate all that can be known without calling a filter's function."""
    if isinstance(source, str):
        source = _import_function(source)
    if not callable(source):
        _checked(model, _as_q(source))


def resolve_filter(model: type[Model], source: FilterSource) -> Q:
    found = _import_function(source) if isinstance(source, str) else source
    if not callable(found):
        return _checked(model, _as_q(found))
    condition: object = found()
    if not isinstance(condition, Q):
        message = _("The filter function returned %.80r.") % (condition,)
        raise ConfigError(Code.FILTER, message, _("Make it return a Q."))
    return _checked(model, condition)


def is_function(source: object) -> bool:
    return callable(source) or isinstance(source, str)


def plain_filter(model: type[Model], *sources: FilterSource | None) -> Q:
    """All of them but the functions, which may query."""
    return Q(*(resolve_filter(model, each) for each in sources if each and not is_function(each)))


def conjuncts(condition: Q) -> Iterator[Any]:
    if condition.negated or (condition.connector != Q.AND and len(condition) > 1):
        yield condition
        return
    for child in condition.children:
        yield from conjuncts(child) if isinstance(child, Q) else [child]


def implies(narrow: Q, wide: Q) -> bool:
    """True only where it is plain that each row of the one passes the other."""
    return all(any(_within(own, term) for own in conjuncts(narrow)) for term in conjuncts(wide))


def _within(narrow: Any, wide: Any) -> bool:
    if isinstance(narrow, tuple) and isinstance(wide, tuple) and wide[0].endswith("__in"):
        own = {wide[0]: narrow[1], wide[0].removesuffix("__in"): [narrow[1]]}.get(narrow[0])
        lists = (list, tuple, set, frozenset)
        if isinstance(own, lists) and isinstance(wide[1], lists):
            return all(value in list(wide[1]) for value in own)
    return bool(narrow == wide)


def _import_function(path: str) -> object:
    hint = _("A string must be the dotted path of a function that returns a Q. Lookups are a dict.")
    try:
        function = import_string(path.strip())
    except (ImportError, ValueError, TypeError) as error:
        message = _("%(path).80r cannot be imported: %(error)s.") % {"path": path, "error": error}
        raise ConfigError(Code.FILTER, message, hint) from error
    if not callable(function):
        raise ConfigError(Code.FILTER, _("`%s` is not a function.") % path, hint)
    return function


def _as_q(source: object) -> Q:
    if isinstance(source, Q):
        return source
    if isinstance(source, Mapping) and all(isinstance(lookup, str) for lookup in source):
        # As children, so that no key can pass for Q's own `_connector` or `_negated`.
        return Q(*((lookup.strip(), value) for lookup, value in source.items()))
    raise ConfigError(
        Code.FILTER,
        _("%.80r is not a filter.") % (source,),
        _("Write a dict of lookups, a Q, or the dotted path of a function that returns a Q."),
    )


def _checked(model: type[Model], condition: Q) -> Q:
    try:
        for lookup, value in _lookups(condition):
            _check_lookup(model, lookup, value)
        query = filtered_query(model, condition)
    except ConfigError:
        raise
    except Exception as error:  # each field and lookup raises its own kind
        message = _("Django cannot apply this filter: %s") % error
        hint = _("Try it with %s.objects.filter().") % model.__name__
        kind = ConfigError if _reads_own_fields(model, condition) else ModelConfigError
        raise kind(Code.FILTER, message, hint) from error
    for field in joined_fields(query, trimmed=True):
        if field.one_to_many or field.many_to_many:
            raise _to_many(field.name)
    if query.where.contains_aggregate or query.where.contains_over_clause:
        message = _("A filter cannot hold an aggregate or a window function.")
        raise ConfigError(Code.FILTER, message, _("Move it into a Subquery."))
    return condition


def _lookups(condition: Q) -> Iterator[tuple[str, Any]]:
    for child in condition.children:
        if isinstance(child, Q):
            yield from _lookups(child)
        elif isinstance(child, tuple):
            yield child


def _reads_own_fields(model: type[Model], condition: Q) -> bool:
    """Whether no change to another model can have broken the filter."""

    def is_own(lookup: str, value: object) -> bool:
        name, *rest = lookup.split(LOOKUP_SEP)
        if hasattr(value, "resolve_expression"):
            return False
        try:
            return not model._meta.get_field(name).is_relation
        except FieldDoesNotExist:  # a typo, or the reverse of a relation that was removed
            return not rest or (rest[0] != "isnull" and rest[0] in Field.class_lookups)

    return all(
        _reads_own_fields(model, child)
        if isinstance(child, Q)
        else isinstance(child, tuple) and is_own(*child)
        for child in condition.children
    )


def _check_lookup(model: type[Model], lookup: str, value: object) -> None:
    path, field, rest = follow_path(model, lookup.split(LOOKUP_SEP))
    if any(step.m2m for step in path):
        raise _to_many(lookup)
    if rest[-1:] == ["in"] and isinstance(value, str | bytes):
        message = _("`%s` was given a string, and would match its single letters.") % lookup
        raise ConfigError(Code.FILTER, message, _("Write a list: [%r].") % value)
    if rest[-1:] == ["in"] and isinstance(value, Iterator):
        message = _("`%s` was given an iterator, which can be read only once.") % lookup
        raise ConfigError(Code.FILTER, message, _("Write a list."))
    if rest[-1:] == ["isnull"] and not isinstance(value, bool):
        raise ConfigError(
            Code.FILTER, _("`%s` takes a boolean.") % lookup, _("Write True or False.")
        )
    holds_lists = field.get_internal_type() in FIELDS_THAT_HOLD_LISTS
    if rest in ([], ["exact"]) and isinstance(value, list | tuple | set) and not holds_lists:
        message = _("`%s` compares one value with a whole list.") % lookup
        raise ConfigError(Code.FILTER, message, _("Use `__in`."))


def _to_many(lookup: str) -> ConfigError:
    return ModelConfigError(
        Code.FILTER,
        _("`%s` crosses a to-many relation: one related row would decide for all.") % lookup,
        _("Say which you mean with Exists() or ~Exists(), in a function that returns a Q."),
    )
