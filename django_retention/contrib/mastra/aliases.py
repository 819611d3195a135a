"""Where a table lives, for the admin and the command that creates tables."""

from django.db import router
from django.db.models import Model

from django_retention.config.faults import Faults
from django_retention.config.settings import read_policies


def alias_of(model: type[Model]) -> str:
    """The alias on which the table is pruned; without a policy, the router's."""
    for policy in read_policies(Faults()):
        if policy.model is model or model._meta.label in policy.declaration.cascade:
            return policy.alias
    return router.db_for_write(model)
