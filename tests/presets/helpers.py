from datetime import timedelta
from io import StringIO

from django.core.management import call_command
from django.db import transaction
from django.utils import timezone


def ago(days=0, **units):
    return timezone.now() - timedelta(days=days, **units)


def overwrite(row, **values):
    """Set columns directly, past auto_now and the model's own save()."""
    type(row)._base_manager.filter(pk=row.pk).update(**values)
    row.refresh_from_db()
    return row


def column(model, field="pk"):
    return set(model._base_manager.values_list(field, flat=True))


def keys_of(models):
    return {model._meta.label: column(model) for model in models}


def left_by(clean_up, models):
    """The keys that a package's own clean-up would leave. Its deletes are rolled back."""
    before = keys_of(models)
    with transaction.atomic():
        clean_up()
        left = keys_of(models)
        transaction.set_rollback(True)
    assert left != before, "the package's clean-up found nothing to delete"
    return left


def command(*arguments):
    return lambda: call_command(*arguments, stdout=StringIO(), stderr=StringIO())
