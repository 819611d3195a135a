from django.apps import apps
from django.contrib.sessions.models import Session
from django.core.management import BaseCommand, call_command
from rich.console import Console
from rich.table import Column, Table

from shop.models import Address, Job, Line, Order, PageView, Step

SHOWN = [PageView, Job, Step, Order, Line, Address, Session]


class Command(BaseCommand):
    help = "Fill the growth tables, prune them, and show their sizes before and after."

    def handle(self, *args, **options):
        call_command("fill")
        models = SHOWN
        if apps.is_installed("django_retention.contrib.mastra"):
            from shop import mastra_data

            mastra_data.fill()
            models = SHOWN + mastra_data.MODELS
        before = count_rows(models)
        # Without a pause between batches it is over before the progress bar can be read.
        self.stdout.write("\n$ manage.py prune_retention --pause-ms 20")
        call_command("prune_retention", "--pause-ms", "20")
        after = count_rows(models)

        numbers = [Column(title, justify="right") for title in ("Rows before", "Rows after")]
        table = Table("Table", "Database", *numbers)
        for model in models:
            sizes = f"{before[model]:,}", f"{after[model]:,}"
            table.add_row(model._meta.db_table, model.objects.db, *sizes)
        Console().print("", table)


def count_rows(models):
    return {model: model.objects.count() for model in models}
