"""Preview, Run now, Stop, Pause and Resume. Each is a POST, and each is logged."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from django_retention.admin import starting
from django_retention.admin.base import CONTROL, VIEW, AdminView
from django_retention.config.policies import Policy
from django_retention.config.settings import standing_policies
from django_retention.dry_run_report import dry_run_report
from django_retention.engine.run import Run
from django_retention.engine.table import TableRunner
from django_retention.history import controls
from django_retention.models import PruneRun
from django_retention.status import words
from django_retention.status.measuring import describe

logger = logging.getLogger("django_retention")

ALL = "*"
MOST_SHOWN = 30
LOGGED_OBJECT = "progress"


class Action(AdminView):
    permissions = (VIEW, CONTROL)

    def post(self, request: HttpRequest) -> HttpResponse:
        self.user = request.user.get_username()
        self.target = request.POST.get("target", "")
        self.read_target()
        try:
            return self.act() or self.to_progress()
        except Exception as error:  # of any database's driver, or of the broker
            logger.exception("%s failed for %s.", type(self).__name__, self.target)
            messages.error(request, _("That did not work. %s") % describe(error))
            return self.to_progress()

    def read_target(self) -> None:
        named = [policy for policy in standing_policies() if policy.name == self.target]
        if not named and self.target != ALL:
            raise BadRequest("No such policy.")
        self.policies: Sequence[Policy | None] = named or [None]
        self.only = [self.target] if named else None
        self.subject = self.target if named else _("all tables")

    def act(self) -> HttpResponse | None:
        raise NotImplementedError

    def log(self, text: str) -> None:
        LogEntry.objects.create(
            user_id=self.request.user.pk,  # type: ignore[misc]
            content_type=get_content_type_for_model(PruneRun),
            object_id=LOGGED_OBJECT,
            object_repr=text[:200],
            action_flag=CHANGE,
            change_message=text,
        )


class Preview(Action):
    def act(self) -> HttpResponse:
        return self.preview(_("Preview of %s") % self.subject, confirming=False)

    def preview(self, title: str, *, confirming: bool) -> HttpResponse:
        self.log(_("Previewed %s") % self.subject)
        run = starting.call_briefly(self.only, self.user, dry_run=True)
        return self.page(
            "preview.html",
            title=title,
            target=self.target,
            confirming=confirming,
            tables=[_previewed(table) for table in _worth_showing(run)],
            notices=run.notices,
            has_celery=starting.has_celery(),
            longest=words.span(starting.LONGEST_CALL),
        )


class RunNow(Preview):
    def act(self) -> HttpResponse:
        if self.request.POST.get("confirmed") != "yes":
            return self.preview(_("Prune %s now?") % self.subject, confirming=True)
        self.log(_("Ran %s") % self.subject)
        if starting.has_celery():
            starting.queue(self.only, self.user)
            text = _("The run of %s is queued. It shows here once a Celery worker takes it.")
            messages.success(self.request, text % self.subject)
            return self.to_progress()
        run = starting.call_briefly(self.only, self.user, dry_run=False)
        for table in _worth_showing(run):
            self._report(table)
        for notice in run.notices:
            messages.warning(self.request, notice)
        return self.to_progress()

    def _report(self, table: TableRunner) -> None:
        name = table.label
        text = (
            _("Ran %(name)s: %(rows)s anonymised.")
            if table.policy.anonymize
            else _("Ran %(name)s: %(rows)s deleted.")
        ) % {"name": name, "rows": words.row_count(table.parents)}
        if table.error_text:
            messages.error(self.request, f"{text} {table.error_text}")
        elif table.reason:
            messages.warning(self.request, f"{text} {_('Not done: %s.') % table.reason.label}")
        else:
            messages.success(self.request, text)
        for notice in table.notices:
            messages.warning(self.request, f"{notice} ({name})")


class Stop(Action):
    def read_target(self) -> None:
        try:
            self.run_id = None if self.target == ALL else UUID(self.target)
        except ValueError as error:
            raise BadRequest("No such run.") from error

    def act(self) -> None:
        asked = controls.request_stop(self.run_id, by=self.user)
        self.log(_("Stopped run %s") % self.run_id if self.run_id else _("Stopped all runs"))
        if asked:
            text = _("Stopping after the current batch. To hold off the next run too, pause.")
            messages.success(self.request, text)
        else:
            messages.info(self.request, _("No run was left to stop."))


class Pause(Action):
    def act(self) -> None:
        try:
            for policy in self.policies:
                controls.pause(policy, by=self.user)
        finally:  # runners are paused even if a TTL index could not be reached
            self.log(_("Paused %s") % self.subject)
        messages.success(self.request, _("Paused %s, until someone resumes.") % self.subject)


class Resume(Action):
    def act(self) -> None:
        for policy in self.policies:
            controls.resume(policy)
        self.log(_("Resumed %s") % self.subject)
        messages.success(self.request, _("Lifted the pause on %s.") % self.subject)


def _worth_showing(run: Run) -> list[TableRunner]:
    """Of many tenants' tables, those that had work, up to a limit. A notice counts the rest."""
    if len(run.tables) <= MOST_SHOWN:
        return run.tables
    ranked = sorted(run.tables, key=lambda t: (not t.error, not t.deleted, not t.was_planned))
    shown = [table for n, table in enumerate(ranked) if n < MOST_SHOWN or not table.tenant]
    if rest := [table for table in ranked[MOST_SHOWN:] if table.tenant]:
        message = _("Tables of tenants that are not shown: %(all)s. Not done among them: %(left)s.")
        left = sum(table.reason is not None for table in rest)
        run.notices.append(message % {"all": words.number(len(rest)), "left": words.number(left)})
    return shown


def _previewed(table: TableRunner) -> dict[str, Any]:
    shortfall = None
    if table.reason and table.pruner and not table.error:
        shortfall = _("The count stopped early (%s), so more may go.") % table.reason.label
        with suppress(Exception):
            shortfall += " " + _("Expired rows in all: %s.") % words.estimate(
                table.pruner.estimate()
            )
    elif table.reason and not table.error:
        shortfall = _("Not counted: %s.") % table.reason.label
    return {
        "tree": dry_run_report(table),
        "traits": words.traits(table.policy),
        "error": table.error_text,
        "notices": [*filter(None, [shortfall]), *table.notices],
    }
