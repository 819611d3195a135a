"""A partial index of the rows that are yet to be anonymised, so that no call reads the others."""

from dataclasses import dataclass
from typing import Self

from django_retention import compat
from django_retention.backends.sql.dialect import Dialect
from django_retention.backends.sql.indexes import anchor_index
from django_retention.plan.conditions import not_anonymized
from django_retention.plan.edges import table_of
from django_retention.plan.graph import Table
from django_retention.plan.plans import Plan


@dataclass(frozen=True)
class PendingIndex:
    dialect: Dialect
    table: Table
    name: str
    definition: str

    @classmethod
    def of(cls, dialect: Dialect, plan: Plan) -> Self | None:
        policy, root = plan.policy, plan.graph.root
        if not (policy.anonymize and plan.walks_anchor and dialect.can_index_part_of(root)):
            return None
        if any(table_of(field.model) != root for field in (policy.anchor, *policy.anonymize)):
            return None
        condition = not_anonymized(policy, dialect.connection)
        where = compat.index_condition(policy.model, condition, dialect.connection)
        columns = anchor_index(plan)[1]
        name = dialect.index_name(root.name, [*columns, where])
        return cls(dialect, root, name, f"{dialect.index_columns(columns)} WHERE {where}")

    def exists(self) -> bool:
        return self.dialect.has_index_named(self.table, self.name)

    def statements(self) -> list[str]:
        return self.dialect.partial_index_statements(self.table, self.name, self.definition)
