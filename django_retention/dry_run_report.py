"""What a dry run found, as a tree of text for the command and the admin."""

from dataclasses import dataclass, field

from django.utils.translation import gettext as _

from django_retention.config.durations import format_duration
from django_retention.engine.job import Job
from django_retention.plan.file_fields import fields_in, label_of
from django_retention.plan.graph import Table
from django_retention.plan.own_delete import own_deletes


@dataclass(frozen=True)
class Line:
    text: str
    children: list["Line"] = field(default_factory=list)


def dry_run_report(job: Job) -> Line:
    heading = _("%(name)s: older than %(age)s, so before %(cutoff)s") % {
        "name": job.policy.name,
        "age": format_duration(job.policy.max_age),
        "cutoff": f"{job.cutoff:%Y-%m-%d %H:%M:%S %Z}",
    }
    lines = [_table(job, job.graph.root, {job.graph.root})]
    lines += [
        Line(_("%(rows)s would stay: %(why)s") % {"rows": f"{rows:,}", "why": why})
        for why, rows in job.skipped.items()
    ]
    if not job.policy.declaration.bypass_delete and (labels := ", ".join(own_deletes(job.graph))):
        lines.append(Line(_("The delete() method of %s is not called.") % labels))
    lines += _keeping(job)
    if job.pruner:
        lines.append(Line(job.pruner.path))
    return Line(heading, lines)


def _keeping(job: Job) -> list[Line]:
    archive, texts = job.policy.archive, []
    if archive:
        text = _("Each row is first archived to the storage `%(alias)s`, under %(folder)s/.")
        texts.append(text % {"alias": archive, "folder": job.graph.root.label})
    if fields := ", ".join(map(label_of, fields_in(job.graph))):
        if job.policy.delete_files and archive:
            texts.append(_("The files of %s move to the archive, unless still in use.") % fields)
        elif job.policy.delete_files:
            texts.append(_("The files of %s are removed, unless still in use.") % fields)
        else:
            texts.append(_("The files of %s stay in their storage.") % fields)
    return list(map(Line, texts))


def _table(job: Job, table: Table, shown: set[Table]) -> Line:
    """A table that can be reached in several ways is shown once, with all that it loses."""
    edges = list(job.graph.edges_from(table))
    children = list(dict.fromkeys(e.child for e in edges if e.deletes and e.child not in shown))
    shown.update(children)
    lines = [_table(job, child, shown) for child in children]
    for edge in edges:
        if not (edge.deletes or edge.protects):
            counts = {"field": edge.label, "rows": f"{job.changed[edge]:,}"}
            lines.append(Line(_("%(field)s: %(rows)s to change") % counts))
    counts = {"table": table.name, "rows": f"{job.deleted[table]:,}"}
    return Line(_("%(table)s: %(rows)s to delete") % counts, lines)
