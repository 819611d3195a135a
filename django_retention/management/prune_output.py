"""What `prune_retention` prints: progress as bars or plain lines, and then a summary."""

import time
from contextlib import suppress

from django.utils.translation import gettext as _
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.tree import Tree

from django_retention.backends.base import Batch
from django_retention.dry_run_report import Line, dry_run_report
from django_retention.engine.job import Job
from django_retention.engine.run import Run, Watcher
from django_retention.management.terminal import table_with

SECONDS_BETWEEN_LINES = 10


class Bars(Watcher):
    def __init__(self, console: Console) -> None:
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=5,
        )
        self._tasks: dict[Job, TaskID] = {}
        self._totals: dict[Job, int] = {}
        self._began: dict[Job, float] = {}

    def run_started(self, run: Run) -> None:
        self._max_rows = run.options.max_rows
        self._progress.start()

    def admit(self, job: Job) -> None:
        status = _("preparing the index")
        self._tasks[job] = self._progress.add_task(job.policy.name, total=None, status=status)

    def table_started(self, job: Job) -> None:
        rows = 0
        with suppress(Exception):  # a bar without a total must not fail the table
            rows = job.pruner.estimate().rows if job.pruner else 0
        self._totals[job] = rows if self._max_rows is None else min(rows, self._max_rows)
        self._began[job] = time.monotonic()
        self._progress.update(self._tasks[job], total=self._totals[job], status="")

    def batch_done(self, job: Job, batch: Batch, seconds: float) -> None:
        total = max(self._totals[job], job.parents)
        rate = job.parents / (time.monotonic() - self._began[job])
        counts = {"rows": f"{job.parents:,}", "total": f"{total:,}", "rate": f"{rate:,.0f}"}
        status = _("%(rows)s of about %(total)s, %(rate)s a second") % counts
        self._progress.update(self._tasks[job], completed=job.parents, total=total, status=status)

    def table_finished(self, job: Job) -> None:
        if job in self._tasks:
            self._progress.remove_task(self._tasks[job])

    def run_finished(self, run: Run) -> None:
        self._progress.stop()


class Lines(Watcher):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._last_line_at = time.monotonic()

    def batch_done(self, job: Job, batch: Batch, seconds: float) -> None:
        if time.monotonic() - self._last_line_at >= SECONDS_BETWEEN_LINES:
            self._last_line_at = time.monotonic()
            counts = {"name": job.policy.name, "rows": f"{job.parents:,}"}
            self._console.print(_("%(name)s: %(rows)s so far") % counts)


def print_summary(console: Console, run: Run, *, indexes_only: bool) -> None:
    if not run.jobs:
        console.print(_("Nothing to prune: no policy applies."))
    elif indexes_only:
        for job in run.jobs:
            console.print(f"{job.policy.name}: {_outcome(job, _('ready'))}")
    elif run.options.dry_run:
        for job in run.jobs:
            tree = _tree(dry_run_report(job))
            if job.reason:
                tree.add(_outcome(job, ""))
            console.print(tree)
        console.print(_("This was a dry run. Nothing was changed."))
    else:
        console.print(_table(run))


def print_notices(console: Console, run: Run) -> None:
    for notice in run.notices:
        console.print(notice, soft_wrap=True)
    for job in run.jobs:
        for notice in job.notices:
            console.print(f"{job.policy.name}: {notice}", soft_wrap=True)


def _outcome(job: Job, done: str) -> str:
    return _("not done: %s") % job.reason.label if job.reason else done


def _tree(line: Line) -> Tree:
    tree = Tree(line.text)
    tree.children = [_tree(child) for child in line.children]
    return tree


def _table(run: Run) -> Table:
    table = table_with(_("Policy"), _("Table"))
    for heading in (_("Deleted"), _("Skipped"), _("Time")):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column(_("Outcome"))
    for job in run.jobs:
        *children, root = job.results()
        figures = f"{root.deleted:,}", f"{root.skipped:,}", f"{job.seconds:.1f} s"
        table.add_row(job.policy.name, root.table, *figures, _outcome(job, _("done")))
        for child in reversed(children):
            table.add_row("", f"+ {child.table}", f"{child.deleted:,}")
    return table
