"""What the system checks ask of MongoDB."""

from collections.abc import Iterator, Sequence

from django.core import checks
from django.db import connections
from django.utils.translation import gettext as _

from django_retention.backends.mongodb.conditions import anchor_column, translate
from django_retention.backends.mongodb.indexes import rival_ttl_notices
from django_retention.backends.mongodb.server import Server
from django_retention.backends.mongodb.ttl import TtlIndex
from django_retention.backends.mongodb.ttl_audit import too_strict
from django_retention.config.errors import Code
from django_retention.config.filters import resolve_filter
from django_retention.config.policies import Policy


def check_policy(policy: Policy) -> None:
    """Runs no query, and so calls no filter's function."""
    connection = connections[policy.alias]
    anchor_column(policy, connection)
    if policy.strategy == "ttl":
        TtlIndex.of_policy(policy)
    elif policy.filter and not (callable(policy.filter) or isinstance(policy.filter, str)):
        translate(connection, policy.model, resolve_filter(policy.model, policy.filter))


def check_ttl_indexes(alias: str, policies: Sequence[Policy]) -> Iterator[checks.Warning]:
    """Warnings, since an error would stop the very command that puts it right."""
    for index, _seconds in too_strict(alias, policies):
        yield checks.Warning(
            _("The TTL index %s is deleting documents that no policy in force names.") % index,
            hint=_("Run manage.py prune_retention, which removes or corrects it."),
            id=Code.STALE_TTL.id,
        )
    for policy in policies:
        if policy.alias == alias:
            for notice in rival_ttl_notices(Server(connections[alias]), policy):
                hint = _("Drop that index, or make the policy agree with it.")
                yield checks.Warning(notice, hint=hint, obj=policy.path, id=Code.RIVAL_TTL.id)
