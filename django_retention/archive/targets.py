"""A table as it is today, and how an archived row fits it."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.apps import apps
from django.db.models import DO_NOTHING, ForeignObject
from django.utils.translation import gettext as _

from django_retention.archive.shelf import ArchiveError
from django_retention.backends.records import Record, Records, Reference
from django_retention.config.faults import listing
from django_retention.config.policies import TABLE_LABEL_PREFIX
from django_retention.plan.graph import Table
from django_retention.plan.relations import column_of, table_of


def find_table(label: str) -> Table:
    if label.startswith(TABLE_LABEL_PREFIX):
        return Table(label.removeprefix(TABLE_LABEL_PREFIX))
    try:
        return table_of(apps.get_model(label))
    except (LookupError, ValueError) as error:
        raise ArchiveError(_("it holds rows of %s, which is no model now.") % label) from error


class Target:
    def __init__(self, records: Records, table: Table, *, adapt: bool) -> None:
        self.table = table
        self.columns = records.columns(table)
        self._connection = records.connection
        self._adapt = adapt
        self._fitted: dict[tuple[str, ...], tuple[str, ...]] = {}
        self.notices: dict[str, None] = {}
        model_key = self._names(table.model._meta.pk_fields) if table.model else ()
        self.key = records.primary_key(table) or model_key
        self.uniques = [each for each in dict.fromkeys(self._uniques()) if {*each} != {*self.key}]
        references = [*self._references(), *records.references(table)]
        # Of two descriptions of one key the first is kept, unless only the second is enforced.
        unique: dict[object, Reference] = {}
        for each in sorted(references, key=lambda reference: not reference.enforced):
            unique.setdefault((each.columns, each.parent.name), each)
        self.references = list(unique.values())

    def fit(self, record: Record) -> Record:
        """The values that can be inserted. Refuses a row that the table has outgrown."""
        if self.columns is None:
            return dict(record)
        if (archived := tuple(record)) not in self._fitted:
            self._fitted[archived] = self._compare(archived)
        return {name: record[name] for name in self._fitted[archived]}

    def defaults(self, record: Record) -> dict[str, Any]:
        """For the new columns that must have a value."""
        return {
            name: field.get_db_prep_save(field.get_default(), self._connection)
            for name in self._required(record)
            if (field := self._defaulted(name))
        }

    def _compare(self, archived: Sequence[str]) -> tuple[str, ...]:
        columns = self.columns or {}
        gone = [name for name in archived if name not in columns]
        new = [
            name for name, each in columns.items() if name not in archived and not each.generated
        ]
        required = self._required(archived)
        names = {"table": self.table.label, "gone": listing(gone), "new": listing(new)}
        if stuck := [name for name in required if not self._defaulted(name)]:
            message = _("%(table)s now requires %(new)s, for which the model has no default.")
            raise ArchiveError(message % (names | {"new": listing(stuck)}))
        changes = [_("%(table)s no longer has %(gone)s.") % names] if gone else []
        if new:
            changes.append(_("%(table)s has gained %(new)s.") % names)
        if (gone or required) and not self._adapt:
            hint = _("--adapt leaves old columns out, and gives new ones their default.")
            raise ArchiveError(" ".join([*changes, hint]))
        if changes:
            outcome = _("Old columns are left out, and new ones get their default.")
            self.notices[" ".join([*changes, outcome])] = None
        return tuple(name for name in archived if name in columns and not columns[name].generated)

    def _required(self, given: Record | Sequence[str]) -> list[str]:
        columns = (self.columns or {}).values()
        return [c.name for c in columns if c.required and not c.generated and c.name not in given]

    def _defaulted(self, column: str) -> Any:
        fields = self.table.model._meta.local_concrete_fields if self.table.model else ()
        field = next((each for each in fields if self._names([each]) == (column,)), None)
        return field if field and field.get_default() is not None else None

    def _uniques(self) -> Iterator[tuple[str, ...]]:
        # Where Django did not make the table, a model may claim what the rows do not obey.
        if self.table.model and (meta := self.table.model._meta).managed:
            yield self._names(meta.pk_fields)
            yield from (self._names([each]) for each in meta.local_concrete_fields if each.unique)
            together = [*meta.unique_together, *(c.fields for c in meta.total_unique_constraints)]
            yield from (self._names(list(map(meta.get_field, names))) for names in together)

    def _references(self) -> Iterator[Reference]:
        meta = self.table.model._meta if self.table.model else None
        for field in meta.local_fields if meta else ():
            if isinstance(field, ForeignObject):
                enforced = bool(meta and meta.managed and getattr(field, "db_constraint", False))
                if enforced or field.remote_field.on_delete is not DO_NOTHING:
                    yield Reference(
                        columns=self._names(field.local_related_fields),
                        parent=table_of(field.foreign_related_fields[0].model),
                        parent_columns=self._names(field.foreign_related_fields),
                        enforced=enforced,
                    )

    def _names(self, fields: Sequence[Any]) -> tuple[str, ...]:
        return tuple(column_of(field, self._connection) for field in fields)
