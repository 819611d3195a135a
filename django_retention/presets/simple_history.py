"""django-simple-history, which gives each tracked model a historical table.

It works without being in INSTALLED_APPS, so its models are recognised by the mark it leaves.
"""

from django.db.models import Model

from django_retention import register


def declare(tracked: type[Model]) -> None:
    manager_name = getattr(tracked._meta, "simple_history_manager_attribute", None)
    if manager_name is None:
        return
    historical: type[Model] = getattr(tracked, manager_name).model
    # Snapshots of many-to-many links have no date, and their key to the record is DO_NOTHING.
    snapshot_keys = [
        relation.field
        for relation in historical._meta.related_objects
        if relation.field.name == "history" and hasattr(relation.related_model, "m2m_history_id")
    ]
    register(
        historical,
        anchor="history_date",
        cascade=[key.model._meta.label for key in snapshot_keys],
        follow=snapshot_keys,
    )
