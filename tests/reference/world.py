"""A site as plain data: its tables, rows, policies and holds, and one call.

A row is `(table, key)`. Its values are a dict, in which a reference is the row that it points at.
Each inheritance half and each many-to-many link is a row. Field names are unique in a schema.
"""

from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property

PLACEHOLDERS = ("epoch", "year 1", "default")

_data = dataclass(frozen=True, repr=False)


class Brief:
    def __repr__(self):
        """Python source, without what is at its default."""
        parts = []
        for each in fields(self):
            value = getattr(self, each.name)
            if each.default is each.default_factory is MISSING:
                parts.append(repr(value))
            elif value != (each.default_factory() if each.default is MISSING else each.default):
                parts.append(f"{each.name}={value!r}")
        return f"{type(self).__name__}({', '.join(parts)})"


@_data
class Table(Brief):
    """Table `A` has an anchor, `a_at`, whose values are ages in days, and a text, `a_kind`."""

    name: str
    parent: str | None = None
    default_age: int | None = None  # of the anchor's constant default
    alias: str = "default"
    link: bool = False  # an automatic many-to-many table, which has only its two references


@_data
class Reference(Brief):
    """`rule` is an `on_delete`, or INHERITS, or GENERIC."""

    table: str
    name: str
    rule: str
    to: str | None = None
    null: bool = True
    owners: tuple = ()  # the tables that have a GenericRelation to a generic key


@_data
class OtherName(Brief):
    """Another model for rows of a table: a proxy, a twin with its name, a view or a partition."""

    name: str
    kind: str
    table: str
    highest_key: int | None = None


@_data
class Policy(Brief):
    model: str
    max_age: int
    anchor: str
    filter: dict = field(default_factory=dict)
    keep_last: int = 0
    per: tuple = ()
    cascade: tuple = ()
    archive: bool = False
    options: dict = field(default_factory=dict)  # those that must not change what survives


@_data
class Match(Brief):
    """A hold, or a declared `protect`. The lookup `not` negates the lookups that it is given."""

    model: str
    lookups: dict


@_data
class Schema(Brief):
    tables: tuple
    references: tuple = ()
    other_names: tuple = ()

    @cached_property
    def named(self):
        return {each.name: each for each in (*self.tables, *self.references, *self.other_names)}

    @property
    def generic_keys(self):
        return [each for each in self.references if each.rule == "GENERIC"]

    def table_of(self, model):
        return getattr(self.named[model], "table", model)

    def lineage(self, model):
        """Its table, then those of its parent classes."""
        table = self.named[self.table_of(model)]
        return [table.name, *(self.lineage(table.parent) if table.parent else ())]

    def targets(self, reference):
        """The tables whose rows a reference depends on. Subclasses inherit a GenericRelation."""
        if reference.to:
            return {self.table_of(reference.to)}
        return {t.name for t in self.tables if {*self.lineage(t.name)} & {*reference.owners}}


@_data
class World:
    schema: Schema
    rows: dict
    standing: tuple = ()
    protects: tuple = ()
    holds: tuple = ()
    per_call: tuple = ()
    arguments: dict = field(default_factory=dict)  # of `prune()`; `only` lists models

    @property
    def running(self):
        policies = self.per_call or self.standing
        return [each for each in policies if each.model in self.arguments.get("only", [each.model])]

    def beside(self, policy):
        """All other policies, but not the standing one that a per-call policy replaces."""
        replaced = [each for each in self.standing if each.model == policy.model] or [
            each
            for each in self.standing
            if self.schema.table_of(each.model) == self.schema.table_of(policy.model)
            and not each.filter
        ]
        others = [each for each in self.standing if each not in replaced]
        return others + [each for each in self.per_call if each is not policy]

    def __repr__(self):
        """Python source, which can be pasted into test_examples.py."""

        def listed(name, items, indent="    "):
            lines = "".join(f"{indent}    {each!r},\n" for each in items)
            return f"{indent}{name}=(\n{lines}{indent}),\n" if items else ""

        schema = "".join(
            listed(each.name, getattr(self.schema, each.name), " " * 8) for each in fields(Schema)
        )
        rows = "".join(
            f"        {row!r}: { {k: v for k, v in values.items() if v is not None}!r},\n"
            for row, values in self.rows.items()
        )
        lists = ("standing", "protects", "holds", "per_call")
        rest = "".join(listed(name, getattr(self, name)) for name in lists)
        rest += f"    arguments={self.arguments!r},\n" if self.arguments else ""
        return f"World(\n    schema=Schema(\n{schema}    ),\n    rows={{\n{rows}    }},\n{rest})"
