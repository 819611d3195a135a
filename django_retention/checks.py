"""The system checks, and the part of them that stops start-up."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.core.checks import CheckMessage, Error
from django.core.exceptions import FieldDoesNotExist
from django.db import connections, router
from django.utils.translation import gettext as _

from django_retention.backends import backend_for, is_mongodb, strategy_refusal
from django_retention.config.faults import Code, Faults, Refusal
from django_retention.config.policies import Policy
from django_retention.config.settings import read_options, read_policies, standing_options

if TYPE_CHECKING:
    from django_retention.plan.schedule import Schedule

HISTORY_SETTINGS = """
DATABASES["retention"] = {"ENGINE": "django.db.backends.sqlite3", "NAME": "retention.sqlite3"}
DATABASE_ROUTERS = ["myproject.routers.RetentionRouter"]

class RetentionRouter:
    def db_for_write(self, model, **hints):
        return "retention" if model._meta.app_label == "django_retention" else None

    db_for_read = db_for_write

    def allow_migrate(self, db, app_label, **hints):
        return (db == "retention") == (app_label == "django_retention")
"""


def check_start_up() -> None:
    """Web servers run no system checks. A malformed setting stops them, and no model does."""
    faults = Faults()
    read_policies(faults)
    standing_options(faults)
    faults.raise_if_malformed()


def find_faults() -> Faults:
    from django_retention.plan.schedule import Schedule  # not needed at start-up

    faults = Faults()
    schedule = Schedule(policies := read_policies(faults))
    for policy in policies:
        with faults.at(policy.path):
            _check_relations(policy, schedule)
    read_options(faults)
    return faults


def check_settings(**_kwargs: Any) -> list[CheckMessage]:
    faults = find_faults()
    for policy in read_policies(Faults()):
        with faults.at(policy.path):
            _check_engine(policy)
    check_history_engine(faults)
    return [
        Error(
            fault.refusal.message, hint=fault.refusal.hint, obj=fault.path, id=fault.refusal.code.id
        )
        for fault in faults
    ]


def check_databases(databases: Sequence[str] | None = None, **_kwargs: Any) -> list[CheckMessage]:
    messages: list[CheckMessage] = []
    for alias in filter(is_mongodb, databases or ()):
        from django_retention.backends.mongodb.checks import check_ttl_indexes  # imports pymongo

        messages += check_ttl_indexes(alias, read_policies(Faults()))
    return messages


def check_history_engine(faults: Faults) -> None:
    models = apps.get_app_config("django_retention").get_models()
    for alias in {router.db_for_write(model) for model in models}:
        if connections[alias].vendor == "djongo":
            message = _("Run history and legal holds cannot be kept on `%s`, which uses djongo.")
            hint = _("Route them to another database, and run migrate for it. For example:")
            refusal = Refusal(Code.DJONGO_HISTORY, message % alias, hint + HISTORY_SETTINGS)
            faults.add("DATABASE_ROUTERS", refusal)


def _check_relations(policy: Policy, schedule: "Schedule") -> None:
    try:
        schedule.check(policy)
    except (FieldDoesNotExist, AttributeError, ValueError) as error:  # a field that is half written
        message = _("A relation to this table is broken: %s") % error
        raise Refusal(Code.RELATION, message, _("Correct the field.")) from error


def _check_engine(policy: Policy) -> None:
    backend = backend_for(policy.alias)
    if is_mongodb(policy.alias):
        from django_retention.backends.mongodb.checks import check_policy  # imports pymongo

        check_policy(policy)
    elif policy.strategy == "ttl":
        raise strategy_refusal(policy.strategy, backend.connection.display_name)
