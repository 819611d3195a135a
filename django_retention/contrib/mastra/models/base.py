"""What all of Mastra's models share."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self, TypeVar

from django.db import connections, models
from django.db.backends.base.base import BaseDatabaseWrapper

from django_retention.contrib.mastra.stores import LIBSQL, MONGODB, POSTGRESQL
from django_retention.contrib.mastra.timestamps import MirroredTimestamp

Row = TypeVar("Row", bound=models.Model)


def stored_fields(fields: Iterable[Any], connection: BaseDatabaseWrapper) -> list[Any]:
    """One field for each column that `fields` have in this store."""
    stored: list[Any] = []
    for field in fields:
        mirrored = connection.vendor == POSTGRESQL and isinstance(field, MirroredTimestamp)
        stored += field.with_mirror() if mirrored else [field]
    return stored


class MirroringQuerySet(models.QuerySet[Row]):
    """Writes a timestamp's mirror with it. Django has no public way to give a field two columns."""

    def update(self, **values: Any) -> int:
        fields = {self.model._meta.get_field(name): value for name, value in values.items()}
        if not any(isinstance(field, MirroredTimestamp) for field in fields):
            return super().update(**values)
        return int(self._update([(field, None, value) for field, value in fields.items()]))

    def _update(self, values: Any, *args: Any, **kwargs: Any) -> Any:
        self._for_write = True
        values = [
            (stored, model, value)
            for field, model, value in values
            for stored in stored_fields([field], connections[self.db])
        ]
        return super()._update(values, *args, **kwargs)  # type: ignore[misc]

    def _insert(self, objs: Any, fields: Any, **options: Any) -> Any:
        self._for_write = True
        connection = connections[options.get("using") or self.db]
        if options.get("update_fields"):
            options["update_fields"] = stored_fields(options["update_fields"], connection)
        return super()._insert(objs, stored_fields(fields, connection), **options)  # type: ignore[misc]


class MastraModel(models.Model):
    stores: ClassVar[tuple[str, ...]] = (LIBSQL, POSTGRESQL, MONGODB)
    listed: ClassVar[tuple[str, ...]]  # the fields that a list of rows shows

    objects: ClassVar[models.Manager[Self]] = MirroringQuerySet.as_manager()

    class Meta:
        abstract = True
        managed = False
        base_manager_name = "objects"
        default_permissions = ("view",)

    def __str__(self) -> str:
        return " / ".join(str(getattr(self, field.attname)) for field in self._meta.pk_fields)
