"""The status and the suggestions on a terminal."""

from django.template.defaultfilters import filesizeformat
from django.utils import timezone
from django.utils.translation import gettext as _
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from django_retention.config.durations import format_duration
from django_retention.status import words
from django_retention.status.report import Report
from django_retention.status.suggesting import FIRST_AGE, Suggestions
from django_retention.status.tables import State, TableStatus

COLOURS = {
    State.FAILING: "bold red",
    State.BEHIND: "yellow",
    State.RUNNING: "cyan",
    State.STOPPING: "cyan",
    State.UP_TO_DATE: "green",
}


def print_report(console: Console, report: Report) -> None:
    if not report.tables:
        console.print(_("There is no policy yet. `retention_status --suggest` proposes some."))
        return
    table = _table(_("Policy"), _("State"), _("Age"), _("Cutoff"))
    table.add_column(_("Expired rows"), justify="right")
    table.add_column(_("Oldest row"))
    table.add_column(_("Last run"))
    elsewhere = any(each.policy.alias != "default" for each in report.tables)
    if elsewhere:
        table.add_column(_("Database"))
    for each in report.tables:
        table.add_row(
            each.label,
            Text(str(each.state.label), COLOURS.get(each.state, "")),
            format_duration(each.policy.max_age),
            f"{each.measured.cutoff.astimezone(timezone.get_current_timezone()):%Y-%m-%d %H:%M}",
            words.estimate(each.measured.backlog),
            each.oldest_in_words,
            _last_run(each),
            *([each.policy.alias] if elsewhere else []),
        )
    console.print(table)
    lines = [*filter(None, [report.error]), *report.remarks]
    lines += [f"{each.label}: {line}" for each in report.tables for line in _lines(each)]
    if lines:
        console.print("\n" + "\n".join(lines), soft_wrap=True)


def print_suggestions(console: Console, found: Suggestions) -> None:
    if not found.tables:
        if not found.errors:
            console.print(_("Every table that has rows has a policy."))
        return
    table = _table(_("Table"), _("Model"), _("Likely anchor"))
    for heading in (_("Estimated rows"), _("Estimated size")):
        table.add_column(heading, justify="right")
    for each in found.tables:
        label = each.model._meta.label if each.model else ""
        size = filesizeformat(each.size.bytes)
        table.add_row(each.name, label, each.anchor, words.number(each.size.rows), size)
    console.print(table)
    advice = _(
        "\nCopy into RETENTION only the tables whose old rows you no longer need. The anchors are "
        "guesses and %s is a placeholder, so try `prune_retention --dry-run` first."
    )
    console.print(advice % FIRST_AGE)
    for each in found.tables:
        text = f"# {each.name}\n{each.snippet}" if each.snippet else f"# {each.name}: {each.note}"
        console.print("\n" + text, soft_wrap=True)


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def _last_run(status: TableStatus) -> str:
    if (run := status.last_run) is None:
        return _("never")
    return f"{words.row_count(run.parents)}, {words.ago(run.finished_at or run.started_at)}"


def _lines(status: TableStatus) -> list[str]:
    lines = [words.progress(status.running)] if status.running else []
    lines += [*status.errors, *status.remarks]
    if traits := words.traits(status.policy):
        lines.append(", ".join(traits))
    return lines + [_("Legal hold on %s") % hold for hold in status.holds]
