"""Proves in each batch that no migration has added a cascade since the plan was made.

The proof comes after the deletes. A constraint that they obeyed had been committed by then, and
their locks keep a later one from reaching the same rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

from django.utils.translation import gettext as _

from django_retention.config.errors import Code, ConfigError
from django_retention.plan.edges import describes
from django_retention.plan.graph import ForeignKey, Graph, Table

if TYPE_CHECKING:
    from django_retention.backends.sql.dialect import Dialect

# A delete fails on these, which loses nothing.
FORBIDDING = {"RESTRICT", "NO ACTION"}


class CascadeCheck(ABC):
    def __init__(self, dialect: "Dialect", graph: Graph, tables: Sequence[Table]) -> None:
        """`tables` hold the rows that are deleted: the graph's own, or some of its partitions."""
        self.dialect = dialect
        self.graph = graph
        self.tables = tables
        self.proven: object = None

    @abstractmethod
    def version(self) -> object:
        """Cheap to read, and different whenever a constraint that acts on a delete is new."""

    def before_batch(self) -> None:
        """Does the first, full proof while no lock is held."""
        if self.proven is None:
            self.prove()

    def before_commit(self) -> None:
        self.prove()

    def prove(self) -> None:
        version = self.version()
        if version != self.proven:
            for table in self.graph.tables:
                for constraint in self.dialect.foreign_keys(table):
                    edges = (*self.graph.edges, *self.graph.referrers)
                    known = any(describes(edge, table, constraint) for edge in edges)
                    if not known and constraint.rule not in FORBIDDING:
                        raise added_refusal(table, constraint)
            self.proven = version


def added_refusal(table: Table, constraint: ForeignKey) -> ConfigError:
    message = _(
        "A foreign key from %(child)s to %(table)s, with ON DELETE %(rule)s, was added during the "
        "call. No row that it refers to was deleted."
    )
    names = {"child": constraint.table, "table": table.name, "rule": constraint.rule}
    return ConfigError(Code.CASCADE, message % names, _("Call again, to plan with it."))
