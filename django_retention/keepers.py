"""The keepers that a policy asks for. One that asks for none loads none of their code."""

from uuid import UUID

from django.utils.translation import gettext as _

from django_retention.backends.base import Backend, Pruner


def attach_keepers(pruner: Pruner, backend: Backend, run: UUID) -> None:
    """Refuses what cannot be kept. Writes nothing."""
    plan, archiver = pruner.plan, None
    if plan.policy.archive:
        from django_retention.archive.shelf import Shelf
        from django_retention.archive.writer import Archiver
        from django_retention.backends.records import records_for

        shelf, records = Shelf(plan.policy.archive), records_for(backend)
        shelf.check_private()
        for table in plan.graph.tables:
            records.verify(table)
        archiver = Archiver(plan, records, shelf, run)
        pruner.keepers.append(archiver)
    # An archived row needs its files too, which another policy may be about to remove.
    if plan.policy.delete_files or archiver:
        from django_retention.files.remover import FileRemover
        from django_retention.plan.file_fields import fields_in

        if fields_in(plan.graph):
            pruner.keepers.append(FileRemover(plan, run, archiver, pruner.notices))
        elif plan.policy.delete_files:
            pruner.notices.append(_("`delete_files` has no effect: no table here has a FileField."))
