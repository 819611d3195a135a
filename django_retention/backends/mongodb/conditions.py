"""A `Q` as a match document that a delete can recheck. What has no exact form is refused."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from django.core.exceptions import EmptyResultSet, FullResultSet
from django.db import NotSupportedError
from django.db.models import Model, Q
from django.db.models.expressions import Col
from django.utils.translation import gettext as _

from django_retention.backends.mongodb.server import Document
from django_retention.compat import NothingNode, Query, WhereNode, filtered_query, joined_fields
from django_retention.config.errors import Code, ConfigError
from django_retention.config.policies import Policy
from django_retention.config.tables import concrete
from django_retention.plan.edges import column_of
from django_retention.plan.lookups import NotTrue

NOTHING: Document = {"_id": {"$in": []}}
COMPARISONS = {"exact": "$eq", "gt": "$gt", "gte": "$gte", "lt": "$lt", "lte": "$lte"}
# Unlike `$`, `\z` does not match before a last line break.
PATTERNS = {"exact": r"\A%s\z", "contains": "%s", "startswith": r"\A%s", "endswith": r"%s\z"}
DJANGOS_LOOKUPS = {"django.db.models.lookups", "django.db.models.fields.related_lookups"}
ISO_TEXT = r"\A\d{4}-\d\d-\d\dT"


def all_of(*conditions: Document) -> Document:
    parts: list[Document] = []
    for each in filter(None, conditions):
        parts += each["$and"] if list(each) == ["$and"] else [each]
    return {"$and": parts} if len(parts) > 1 else next(iter(parts), {})


def operators(condition: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(condition, Mapping):
        yield from (item for item in condition.items() if item[0].startswith("$"))
        yield from operators(list(condition.values()))
    elif isinstance(condition, list | tuple):
        for each in condition:
            yield from operators(each)


def anchor_column(policy: Policy, connection: Any) -> str:
    if concrete(policy.anchor.model) is not concrete(policy.model):
        message = _("`%s` is inherited, so MongoDB keeps it in another collection.")
        hint = _("Give the policy to %s.") % policy.anchor.model._meta.label
        raise ConfigError(Code.ANCHOR, message % policy.anchor.name, hint)
    return column_of(policy.anchor, connection)


def well_formed(anchor: str, bound: datetime | str | float) -> Document:
    """A comparison skips other types by itself, but not an array, nor text that is no time."""
    text = {anchor: {"$regex": ISO_TEXT}} if isinstance(bound, str) else {}
    return all_of({f"{anchor}.0": {"$exists": False}}, text)


def translate(
    connection: Any, model: type[Model], condition: Q, *, for_index: bool = False
) -> Document:
    """Runs no query. For an index, a lookup's `as_partial_filter` may match fewer documents."""
    query = filtered_query(model, condition)
    if joined_fields(query):
        raise _refusal(_("it reads another collection"))
    return _Translator(connection, query, for_index).node(query.where)


class _Translator:
    def __init__(self, connection: Any, query: Query, for_index: bool) -> None:
        self.connection = connection
        self.query = query
        self.for_index = for_index

    def node(self, node: Any) -> Document:
        if isinstance(node, NothingNode):
            return NOTHING
        if isinstance(node, NotTrue):
            return {"$nor": [self.node(node.lhs)]}
        if not isinstance(node, WhereNode):
            return self._lookup(node)
        if node.connector not in {"AND", "OR"}:
            raise _refusal(_("it uses %s") % node.connector)
        parts = [self.node(child) for child in node.children]
        whole = all_of(*parts) if node.connector == "AND" or len(parts) < 2 else {"$or": parts}
        return {"$nor": [whole]} if node.negated else whole

    def _lookup(self, lookup: Any) -> Document:
        lhs, rhs = getattr(lookup, "lhs", None), getattr(lookup, "rhs", None)
        values = rhs if isinstance(rhs, list | tuple | set | frozenset) else [rhs]
        if lhs is None or any(hasattr(value, "resolve_expression") for value in values):
            raise _refusal(_("it holds an expression or a subquery"))
        if self.for_index and hasattr(lookup, "as_partial_filter"):
            return dict(lookup.as_partial_filter())
        plain = isinstance(lhs, Col) and type(lookup).__module__ in DJANGOS_LOOKUPS
        if plain and (test := self._test(lhs.target, lookup.lookup_name, rhs)):
            return {column_of(lhs.target, self.connection): test}
        return self._left_to_the_lookup(lookup)

    def _test(self, field: Any, name: str, value: Any) -> Document | None:
        def prepared(each: Any) -> Any:
            return field.get_db_prep_value(each, self.connection, prepared=True)

        if name == "isnull":
            return {"$eq" if value else "$ne": None}
        if field.get_internal_type().endswith(("JSONField", "ArrayField", "EmbeddedModelField")):
            return None
        if name in COMPARISONS:
            return {COMPARISONS[name]: prepared(value)}
        if name == "in":
            # Sorted, so that a set names the same TTL index in every process.
            return {"$in": sorted((prepared(each) for each in value if each is not None), key=repr)}
        if name == "range":
            return (
                {"$in": []}
                if None in value
                else dict(zip(("$gte", "$lte"), map(prepared, value), strict=True))
            )
        if field.get_internal_type() not in {"CharField", "TextField", "SlugField", "FileField"}:
            return None
        kind = name.removeprefix("i")
        if kind in PATTERNS:
            value = PATTERNS[kind] % re.escape(str(value)).replace("\0", r"\x00")
        elif kind != "regex":
            return None
        return {"$regex": value, "$options": "" if kind == name else "i"}

    def _left_to_the_lookup(self, lookup: Any) -> Document:
        """An app's own lookups, and django-mongodb-backend's into JSON and embedded documents."""
        refusal = _refusal(_("`%s` cannot be applied like this") % lookup.lookup_name)
        # That engine adds `as_mql` to every lookup, and its answers fit only its own storage.
        origin = getattr(getattr(lookup, "as_mql", None), "__module__", None)
        foreign = self.connection.vendor == "djongo" and str(origin).startswith("django_mongodb")
        if origin is None or foreign:
            raise refusal
        try:
            compiler = self.query.get_compiler(connection=self.connection)
            found: Document = lookup.as_mql(compiler, self.connection)
        except EmptyResultSet:
            return NOTHING
        except FullResultSet:
            return {}
        except NotSupportedError as error:
            raise refusal from error
        # In an expression, null and other types compare as lower or higher instead of not at all.
        outermost = {name for name in found if name.startswith("$")}
        if outermost - {"$and", "$or", "$nor"} or "$expr" in dict(operators(found)):
            raise refusal
        return found


def _refusal(cause: str) -> ConfigError:
    return ConfigError(
        Code.FILTER,
        _("MongoDB cannot check this condition exactly as it deletes: %s.") % cause,
        _("Compare the document's own fields with plain values."),
    )
