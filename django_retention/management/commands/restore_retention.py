from argparse import ArgumentTypeError
from collections.abc import Sequence
from datetime import date
from typing import Any
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db.models import Model
from django.utils.translation import gettext as _

from django_retention.archive.ages import Ages
from django_retention.archive.restore import Restore
from django_retention.archive.shelf import ArchiveError, Shelf
from django_retention.archive.triage import Verdict
from django_retention.config.faults import Faults, listing
from django_retention.config.names import fold
from django_retention.config.policies import Policy, database_alias, storage_alias
from django_retention.config.settings import read_policies
from django_retention.config.tables import concrete, find_labelled, find_tables
from django_retention.management.terminal import cancel_on_signals
from django_retention.plan.relations import table_of


class Command(BaseCommand):
    help = "Loads archived rows back. It can be repeated, and never overwrites a live row."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("name", metavar="app.Model", help="A model's label, or a policy's domain.key.")
        add("--since", metavar="DAY", help="Only what was archived on or after this day (UTC).")
        add("--until", metavar="DAY", help="Only what was archived on or before this day (UTC).")
        add("--run", metavar="ID", help="Only what this run archived.")
        add("--archive", metavar="ALIAS", help="The storage, if not the policy's.")
        add("--database", metavar="ALIAS", help="Load here, not where the rows came from.")
        add("--adapt", action="store_true", help="Accept columns added or removed since.")
        add("--dry-run", action="store_true", help="Show what would come back, and write nothing.")

    def handle(self, *_args: Any, **options: Any) -> None:
        try:
            faults = Faults()
            standing = read_policies(faults)
            faults.raise_if_any()
            sources = _sources(options["name"], options["archive"], standing)
            shelves = {alias: Shelf(alias) for _model, alias in sources}
            choices = _choices(options)
        except (ImproperlyConfigured, ArgumentTypeError) as error:
            raise CommandError(error) from error
        with cancel_on_signals() as cancel:
            restores = [
                Restore(
                    root=table_of(model),
                    shelf=shelves[alias],
                    ages=Ages(model._meta.label, _covering(model, standing)),
                    warn=self.stderr.write,
                    cancel=cancel,
                    **choices,
                )
                for model, alias in sources
            ]
            for restore in restores:
                try:
                    restore.execute()
                except ArchiveError as error:
                    restore.fail(str(error))
                if options["verbosity"] and restore.files:
                    self.stdout.write("\n".join(_summary(restore)))
        if cancel.is_set():
            raise CommandError(_("Stopped. Run it again to restore the rest."))
        if any(restore.failures for restore in restores):
            raise CommandError(_("Some rows were not restored, for the causes above."))
        if not any(restore.files for restore in restores):
            places = listing(f"{each.shelf.alias}:{each.root.label}/" for each in restores)
            self.stdout.write(_("Nothing to restore: no archive file matches in %s.") % places)


def _covering(model: type[Model], policies: Sequence[Policy]) -> list[Policy]:
    return [policy for policy in policies if concrete(policy.model) is model]


def _sources(
    name: str, archive: str | None, standing: Sequence[Policy]
) -> list[tuple[type[Model], str]]:
    """Each model that `name` stands for, with each storage that holds its rows."""
    named = [each.model for each in standing if fold(each.name) == fold(name)]
    if not named and (model := find_labelled(name)):
        named = [model]
    domain, _dot, key = name.partition(".")
    models = map(concrete, named or [each.model for each in find_tables(domain, key)])
    if archive is not None:
        return [(model, storage_alias(archive)) for model in dict.fromkeys(models)]
    sources = [(m, each.archive) for m in models for each in _covering(m, standing) if each.archive]
    if not sources:
        message = _("No policy in RETENTION archives %s. Name the storage with --archive.")
        raise ArgumentTypeError(message % name)
    return list(dict.fromkeys(sources))


def _choices(options: dict[str, Any]) -> dict[str, Any]:
    choices = {"adapt": options["adapt"], "dry_run": options["dry_run"]}
    day = date.fromisoformat, _("a day, such as 2026-03-31")
    run = (lambda text: str(UUID(text))), _("a run's id, as in the admin and in the files' names")
    for name, (parse, expected) in {"since": day, "until": day, "run": run}.items():
        if options[name] is not None:
            try:
                choices[name] = parse(str(options[name]).strip())
            except ValueError as error:
                names = {"name": name, "expected": expected}
                raise ArgumentTypeError(_("--%(name)s takes %(expected)s.") % names) from error
    if choices.get("since", date.min) > choices.get("until", date.max):
        raise ArgumentTypeError(_("--since is after --until."))
    if options["database"] is not None:
        choices["database"] = database_alias(options["database"])
    return choices


def _summary(restore: Restore) -> list[str]:
    root, left = restore.root, restore.left
    did = _("to restore") if restore.dry_run else _("restored")
    others = {
        _("already in the table"): left[Verdict.PRESENT],
        _("archived more than once"): left[Verdict.REPEATED] + left[Verdict.OLDER],
        _("not restored, since a live row has the key"): left[Verdict.TAKEN],
        _("could not be restored"): left[Verdict.REFUSED],
    }
    parts = [f"{restore.restored[root]:,} {did}"]
    parts += [f"{rows:,} {why}" for why, rows in others.items() if rows]
    lines = [f"{root.label}: {'; '.join(parts)}"]
    lines += [f"  + {t.label}: {rows:,} {did}" for t, rows in restore.restored.items() if t != root]
    if restore.restored:
        lines += restore.ages.outlook()
    if restore.dry_run:
        lines.append(_("This was a dry run. Nothing was changed."))
    return lines
