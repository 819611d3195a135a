"""The closing words of `prune_retention`."""

from django.utils.translation import gettext as _
from rich.console import Console
from rich.table import Table
from rich.tree import Tree

from django_retention.engine.job import Job
from django_retention.engine.run import Run
from django_retention.management.terminal import table_with
from django_retention.outline import Line, outline


def print_summary(console: Console, run: Run, *, indexes_only: bool) -> None:
    if not run.jobs:
        console.print(_("Nothing to prune: no policy applies."))
    elif indexes_only:
        for job in run.jobs:
            console.print(f"{job.policy.name}: {_outcome(job, _('ready'))}")
    elif run.options.dry_run:
        for job in run.jobs:
            tree = _tree(outline(job))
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
