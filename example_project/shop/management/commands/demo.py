from django.contrib.sessions.models import Session
from django.core.management import BaseCommand, call_command
from rich.console import Console
from rich.table import Column, Table

from shop.models import Job, PageView, Step

SHOWN = [PageView, Job, Step, Session]


class Command(BaseCommand):
    help = "Fill the growth tables, prune them, and show their sizes before and after."

    def handle(self, *args, **options):
        call_command("fill")
        before = count_rows()
        # Without a pause between batches it is over before the progress bar can be read.
        self.stdout.write("\n$ manage.py prune_retention --pause-ms 20")
        call_command("prune_retention", "--pause-ms", "20")
        after = count_rows()

        numbers = [Column(title, justify="right") for title in ("Rows before", "Rows after")]
        table = Table("Table", *numbers)
        for name in before:
            table.add_row(name, f"{before[name]:,}", f"{after[name]:,}")
        Console().print("", table)


def count_rows():
    return {model._meta.db_table: model.objects.count() for model in SHOWN}
