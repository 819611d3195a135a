"""Which files some row still names."""

from collections.abc import Iterator, Mapping, Set

from django.db import connections, router
from django.db.models import FileField, Model, QuerySet

from django_retention.files.storages import place_of, root_of
from django_retention.history.db import bare, on_the_primary
from django_retention.plan.file_fields import defaults_of, every_field

NAMES_AT_ONCE = 30_000  # within every database's limit on parameters


class Survivors:
    """Asks every file field of the project, since rows of any model can share a file."""

    def __init__(self, alias: str) -> None:
        self._alias = alias
        self._tables: dict[str, list[str]] = {}

    def named(self, files: Mapping[str, Set[str]]) -> set[str]:
        """Takes places, each with the names by which deleted rows knew it."""
        named = set()
        for field in every_field():
            root = root_of(field.storage)
            spellings = {
                spelling
                for place, names in files.items()
                if place.startswith(root)
                for spelling in (place.removeprefix(root), *names)
                if place_of(root, spelling) == place
            }
            if spellings:
                found = [*self._stored(field, sorted(spellings)), *defaults_of(field)]
                named |= {place_of(root, name) for name in found if name}
        return named

    def _stored(self, field: FileField, names: list[str]) -> Iterator[str]:
        model = field.model
        for alias in dict.fromkeys([router.db_for_write(model), self._alias]):
            if self._has_table(alias, model):
                everything: QuerySet[Model] = QuerySet(model, using=alias)
                rows = everything.order_by().values_list(field.name, flat=True)
                for start in range(0, len(names), NAMES_AT_ONCE):
                    some = names[start : start + NAMES_AT_ONCE]
                    with on_the_primary(alias):
                        found = list(rows.filter(**{f"{field.name}__in": some}).distinct())
                    yield from found

    def _has_table(self, alias: str, model: type[Model]) -> bool:
        table, connection = model._meta.db_table, connections[alias]
        is_home = alias == router.db_for_write(model)
        allowed = router.allow_migrate_model(alias, model)
        if "." in table:  # tables of other schemas are not listed
            return is_home or allowed
        # One that should be there is asked even if unlisted, as when our role may not see it.
        if is_home and allowed and model._meta.can_migrate(connection):
            return True
        if alias not in self._tables:
            self._tables[alias] = connection.introspection.table_names(include_views=True)
        fold = str.lower if connection.features.ignores_table_name_case else str
        return fold(bare(table)) in map(fold, self._tables[alias])
