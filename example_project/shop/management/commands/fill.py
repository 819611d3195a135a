from django.apps import apps
from django.core.management import BaseCommand, CommandError, call_command
from django.db import connection

from shop import sample_data


class Command(BaseCommand):
    help = "Create the example's tables and fill them with a backlog."

    def handle(self, *args, **options):
        refuse_another_projects_database()
        self.stdout.write(f"Filling {connection.settings_dict['NAME']} ...")
        call_command("migrate", verbosity=0)
        sample_data.fill()


def refuse_another_projects_database():
    # A DATABASE_URL left in the shell may well be that of real work.
    ours = {model._meta.db_table for model in apps.get_models(include_auto_created=True)}
    if others := set(connection.introspection.table_names()) - ours - {"django_migrations"}:
        raise CommandError(
            f"{connection.settings_dict['NAME']} has tables that are not the example's, such as "
            f"{min(others)}. Unset DATABASE_URL, or point it at an empty database."
        )
