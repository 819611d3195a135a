"""The batch hooks that a policy asks for. One that asks for none loads none of their code."""

from uuid import UUID

from django.utils.translation import gettext as _

from django_retention.backends import backend_for
from django_retention.plan.plans import Plan
from django_retention.rows.base import BatchHook


def hooks_for(plan: Plan, run: UUID, notices: list[str]) -> list[BatchHook]:
    """Refuses what cannot be archived. Writes nothing."""
    hooks: list[BatchHook] = []
    archiver = None
    if plan.policy.archive:
        from django_retention.archive.storage import ArchiveStorage
        from django_retention.archive.writer import Archiver

        storage, records = ArchiveStorage(plan.policy.archive), backend_for(plan.alias).records()
        storage.check_private()
        for table in plan.graph.tables:
            records.verify(table)
        hooks.append(archiver := Archiver(plan, records, storage, run))
    # An archived row needs its files too, which another policy may be about to remove.
    if plan.policy.delete_files or archiver:
        from django_retention.files.remover import FileRemover
        from django_retention.plan.file_fields import fields_in

        if fields_in(plan.graph):
            hooks.append(FileRemover(plan, run, archiver, notices))
        elif plan.policy.delete_files:
            notices.append(_("`delete_files` has no effect: no table here has a FileField."))
    return hooks
