from collections import defaultdict
from typing import Any

from django.apps import apps
from django.core.management.base import BaseCommand, CommandParser
from django.db import connections
from django.utils.translation import gettext as _

from django_retention.contrib.mastra.aliases import alias_of
from django_retention.contrib.mastra.schema import create_tables
from django_retention.contrib.mastra.stores import TABLE_PREFIX, store_of, stored_tables


class Command(BaseCommand):
    help = "Create Mastra's growth tables, for tests and demos, in databases that have none."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--database",
            choices=tuple(connections),
            help="Create every table on this alias. By default each goes where it is pruned.",
        )

    def handle(self, *_args: object, database: str | None, verbosity: int, **_options: Any) -> None:
        homes: dict[str, list[Any]] = defaultdict(list)
        for model in apps.get_app_config("mastra").get_models():
            homes[database or alias_of(model)].append(model)
        for alias, models in homes.items():
            connection = connections[alias]
            if any(name.startswith(TABLE_PREFIX) for name in stored_tables(connection)):
                report = _("`%s` already has Mastra tables, and was left alone.") % alias
            else:
                wanted = [model for model in models if store_of(connection) in model.stores]
                create_tables(connection, wanted)
                report = _("Tables created on `%(alias)s`: %(count)d.")
                report %= {"alias": alias, "count": len(wanted)}
            if verbosity:
                self.stdout.write(report)
