"""The system checks, and the part of them that stops start-up."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.core.checks import CheckMessage, Error
from django.core.exceptions import FieldDoesNotExist
from django.db import connections, router
from django.utils.translation import gettext as _

from django_retention.backends import backend_for, ttl_backends
from django_retention.config.errors import Code, ConfigError, ConfigErrors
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
    errors = ConfigErrors()
    read_policies(errors)
    standing_options(errors)
    errors.raise_if_malformed()


def find_errors() -> ConfigErrors:
    from django_retention.plan.schedule import Schedule  # not needed at start-up

    errors = ConfigErrors()
    schedule = Schedule(policies := read_policies(errors))
    for policy in policies:
        with errors.at(policy.path):
            _check_relations(policy, schedule)
    read_options(errors)
    return errors


def check_settings(**_kwargs: Any) -> list[CheckMessage]:
    errors = find_errors()
    for policy in read_policies(ConfigErrors()):
        with errors.at(policy.path):
            backend_for(policy.alias).check_policy(policy)
    check_history_engine(errors)
    return [
        Error(
            fault.refusal.message, hint=fault.refusal.hint, obj=fault.path, id=fault.refusal.code.id
        )
        for fault in errors
    ]


def check_databases(databases: Sequence[str] | None = None, **_kwargs: Any) -> list[CheckMessage]:
    return [
        message
        for backend in (ttl_backends(databases) if databases else ())
        for message in backend.check_database(read_policies(ConfigErrors()))
    ]


def check_history_engine(errors: ConfigErrors) -> None:
    models = apps.get_app_config("django_retention").get_models()
    for alias in {router.db_for_write(model) for model in models}:
        if connections[alias].vendor == "djongo":
            message = _("Run history and legal holds cannot be kept on `%s`, which uses djongo.")
            hint = _("Route them to another database, and run migrate for it. For example:")
            refusal = ConfigError(Code.DJONGO_HISTORY, message % alias, hint + HISTORY_SETTINGS)
            errors.add("DATABASE_ROUTERS", refusal)


def _check_relations(policy: Policy, schedule: "Schedule") -> None:
    try:
        schedule.check(policy)
    except (FieldDoesNotExist, AttributeError, ValueError) as error:  # a field that is half written
        message = _("A relation to this table is broken: %s") % error
        raise ConfigError(Code.RELATION, message, _("Correct the field.")) from error
