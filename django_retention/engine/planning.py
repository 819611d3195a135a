"""Turns policies into planned tables. Whatever can be refused is refused here, before any write."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext

from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext as _

from django_retention.config.errors import Code, ConfigError, ConfigErrors
from django_retention.config.policies import Policy
from django_retention.engine.run import Run
from django_retention.engine.table import TableRunner
from django_retention.engine.waiting import retry_while_busy
from django_retention.plan.plans import in_pruning_order
from django_retention.reasons import Reason
from django_retention.rows.dry_run import DryRunState


@contextmanager
def planned(run: Run, policies: Sequence[Policy], errors: ConfigErrors) -> Iterator[None]:
    """Fills `run.tables`, in pruning order. A table that cannot be reached has failed."""
    tables = []
    for policy in policies:
        with errors.at(policy.path):
            tables.append(TableRunner(run, policy))
    errors.raise_if_any()
    if not (run.options.enabled or run.options.dry_run):
        for table in tables:
            table.stop(Reason.DISABLED)
        run.tables = tables
        yield
        return
    for table in tables:
        with table.isolated(), _collecting(errors, table.policy):
            retry_while_busy(table.make_plan, run.cancel)
    by_plan = {table.plan: table for table in tables if table.plan}
    ordered = in_pruning_order(list(by_plan))
    with closing(DryRunState(ordered)) if run.options.dry_run else nullcontext() as dry_run:
        for plan in ordered:
            with by_plan[plan].isolated(), _collecting(errors, plan.policy):
                by_plan[plan].connect(dry_run)
        errors.raise_if_any()
        in_order = (by_plan[plan] for plan in ordered)
        run.tables = [next(in_order) if t.plan else t for t in tables if t.plan or t.reason]
        present = {table.policy.name for table in run.tables}
        for name in dict.fromkeys(p.name for p in policies if p.name not in present):
            run.notices.append(_("%s was passed over: its database has no such table.") % name)
        yield


@contextmanager
def _collecting(errors: ConfigErrors, policy: Policy) -> Iterator[None]:
    with errors.at(policy.path):
        try:
            yield
        except ConfigError:
            raise
        except ImproperlyConfigured as error:
            hint = _("Correct the database or remove the policy.")
            raise ConfigError(Code.TABLE, str(error), hint) from error
