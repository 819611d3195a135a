"""What the user has settled by flags, where migrations cannot tell."""

from dataclasses import dataclass, field
from typing import Any

from django_retention.plan.graph import Table


@dataclass(frozen=True, kw_only=True)
class Overrides:
    adapt: bool = False
    labels: dict[str, str | None] = field(default_factory=dict)  # `None` leaves the rows out
    # Of today's table: an archived column and what it is called now, or `None` to leave it out.
    columns: dict[Table, dict[str, str | None]] = field(default_factory=dict)
    values: dict[Table, dict[str, Any]] = field(default_factory=dict)  # for new columns
    migrations: dict[str, list[str]] = field(default_factory=dict)  # for files that record none

    def label_for(self, label: str) -> str | None:
        """The table of a many-to-many field is named after its model."""
        if label in self.labels:
            return self.labels[label]
        for old, new in self.labels.items():
            if label.startswith(f"{old}_"):
                return new and new + label.removeprefix(old)
        return label
