"""What a restore says when it has ended."""

from collections.abc import Iterator

from django.utils.translation import gettext as _

from django_retention.archive.restore import Restore
from django_retention.archive.triage import Verdict


def summary(restore: Restore) -> Iterator[str]:
    root, left, dry_run = restore.root, restore.left, restore.options.dry_run
    did = _("to restore") if dry_run else _("restored")
    others = {
        _("already in the table"): left[Verdict.PRESENT],
        _("in the table with other values"): left[Verdict.CHANGED],
        _("archived more than once"): left[Verdict.REPEATED] + left[Verdict.OLDER],
        _("in conflict with another row that has the key"): left[Verdict.CONFLICT],
        _("could not be restored"): left[Verdict.REFUSED],
        _("did not match"): left[Verdict.UNMATCHED],
    }
    parts = [f"{restore.restored[root]:,} {did}"]
    parts += [f"{rows:,} {why}" for why, rows in others.items() if rows]
    yield f"{root.label}: {'; '.join(parts)}"
    yield from (
        f"  + {t.label}: {rows:,} {did}" for t, rows in restore.restored.items() if t != root
    )
    if links := restore.links if dry_run else restore.links_back:
        yield f"  + {_('references to them')}: {links:,} {did}"
    if restore.holder and restore.holder.used:
        yield _("Legal holds that keep them until you end them: %s.") % f"{restore.holder.used:,}"
    elif restore.restored and not restore.holder:
        yield from restore.ages.result()
    if dry_run:
        yield _("This was a dry run. Nothing was changed.")


def warnings(restore: Restore) -> Iterator[str]:
    """How what came back differs from what was archived."""
    for (table, reference, kept), rows in restore.broken.items():
        if kept:
            message = _(
                "%(field)s is reset in %(rows)s rows, as its on_delete says: their %(parent)s is "
                "not there. If that comes back, run this again with --complete."
            )
        else:
            message = _(
                "%(rows)s rows of %(table)s are left out, as on_delete says: their %(parent)s is "
                "not there. If that comes back, run this again with --complete."
            )
        yield message % {
            "field": f"{table.label}.{reference.field.name}",
            "table": table.label,
            "parent": reference.parent.label,
            "rows": f"{rows:,}",
        }
    if not restore.options.dry_run and (missed := restore.links - restore.links_back) > 0:
        message = _(
            "%s references to restored rows were not put back, since the rows that held them have "
            "changed or gone. If those come back, run this again with --complete."
        )
        yield message % f"{missed:,}"
    for label, files in restore.missing_uploads.items():
        message = _("%(files)s files of %(field)s are neither in their storage nor in the archive.")
        yield message % {"files": f"{files:,}", "field": label}


def passed_over(restore: Restore) -> Iterator[str]:
    """Files that may be the ones wanted, each with the flag that would take them."""
    for name, files in restore.other_databases.items():
        message = _("%(files)s files came from the database %(name)s. --from-database takes those.")
        yield message % {"files": f"{files:,}", "name": name}
    if restore.other_schemas and not restore.files:
        yield _("The archive has files of other schemas. --from-schema NAME takes those of one.")
    app, _dot, model = restore.root.label.partition(".")
    for folder in restore.strays:
        if not restore.files or folder.startswith(f"{app}.") or folder.endswith(f".{model}"):
            message = _(
                "%(old)s/ is the archive of no model that the migrations know. If it is this "
                "one's, say --rename %(old)s=%(new)s, and if not, --drop %(old)s."
            )
            yield message % {"old": folder, "new": restore.root.label}
