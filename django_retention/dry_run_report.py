"""What a dry run found, as a tree of text for the command and the admin."""

from dataclasses import dataclass, field

from django.utils.translation import gettext as _

from django_retention.engine.table import TableRunner
from django_retention.plan.file_fields import fields_in, label_of
from django_retention.plan.graph import Table
from django_retention.plan.own_delete import own_deletes


@dataclass(frozen=True)
class Line:
    text: str
    children: list["Line"] = field(default_factory=list)


def dry_run_report(table: TableRunner) -> Line:
    policy, root = table.policy, table.graph.root
    heading = f"{table.label}: {policy.due_text}"
    if policy.is_one_cutoff(table.cutoff):
        cutoff = f"{table.cutoff:%Y-%m-%d %H:%M:%S %Z}"
        heading = _("%(rows)s, so before %(cutoff)s") % {"rows": heading, "cutoff": cutoff}
    lines = [Line(_("Reason: %s") % policy.reason)] if policy.reason else []
    lines.append(_anonymized(table) if policy.anonymize else _table(table, root, {root}))
    lines += [
        Line(_("%(rows)s would stay: %(why)s") % {"rows": f"{rows:,}", "why": why})
        for why, rows in table.skipped.items()
    ]
    passes_over = not (policy.declaration.bypass_delete or policy.anonymize)
    if passes_over and (labels := ", ".join(own_deletes(table.graph))):
        lines.append(Line(_("The delete() method of %s is not called.") % labels))
    lines += _keeping(table)
    if table.pruner:
        lines.append(Line(table.pruner.description))
    return Line(heading, lines)


def _keeping(table: TableRunner) -> list[Line]:
    archive, texts = table.policy.archive, []
    if archive:
        text = _("Each row is first archived to the storage `%(alias)s`, under %(folder)s/.")
        texts.append(text % {"alias": archive, "folder": table.graph.root.label})
    blanked = table.policy.anonymize
    files = [each for each in fields_in(table.graph) if not blanked or each in blanked]
    if fields := ", ".join(map(label_of, files)):
        if table.policy.delete_files and archive:
            texts.append(_("The files of %s move to the archive, unless still in use.") % fields)
        elif table.policy.delete_files:
            texts.append(_("The files of %s are removed, unless still in use.") % fields)
        else:
            texts.append(_("The files of %s stay in their storage.") % fields)
    return list(map(Line, texts))


def _anonymized(table: TableRunner) -> Line:
    counts = {"table": table.graph.root.name, "rows": f"{table.anonymized:,}"}
    values = [Line(f"{field.name} = {value!r}") for field, value in table.policy.anonymize.items()]
    return Line(_("%(table)s: %(rows)s to anonymise") % counts, values)


def _table(runner: TableRunner, table: Table, shown: set[Table]) -> Line:
    """A table that can be reached in several ways is shown once, with all that it loses."""
    edges = list(runner.graph.edges_from(table))
    children = list(dict.fromkeys(e.child for e in edges if e.deletes and e.child not in shown))
    shown.update(children)
    lines = [_table(runner, child, shown) for child in children]
    for edge in edges:
        if not (edge.deletes or edge.protects):
            counts = {"field": edge.label, "rows": f"{runner.changed[edge]:,}"}
            lines.append(Line(_("%(field)s: %(rows)s to change") % counts))
    counts = {"table": table.name, "rows": f"{runner.deleted[table]:,}"}
    return Line(_("%(table)s: %(rows)s to delete") % counts, lines)
