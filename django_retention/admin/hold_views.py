"""Placing, changing and ending a hold. Each shows what it will do before it does it."""

import json
from hashlib import sha256
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.contrib.admin import ModelAdmin
from django.contrib.auth import get_permission_codename
from django.core.exceptions import BadRequest
from django.db import IntegrityError, router, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils import timezone
from django.utils.translation import gettext as _

from django_retention.admin.hold_advice import coverage_of
from django_retention.admin.hold_form import HoldForm
from django_retention.config.targets import covers_tenants
from django_retention.history.db import moment_of, rows, seconds_of
from django_retention.models import Hold


def terms_of(hold: Hold) -> str:
    """For the admin's log, which is all that is left of a hold's earlier form."""
    terms = {name: getattr(hold, name) for name in ("model", "match", "reason", "schema")}
    terms["until"] = hold.until and str(moment_of(seconds_of(hold.until)))
    return json.dumps(terms, sort_keys=True, ensure_ascii=False)


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()


class HoldEditor:
    def __init__(self, admin: "ModelAdmin[Hold]", request: HttpRequest, hold: Hold) -> None:
        self._admin, self._request, self._hold = admin, request, hold
        self._is_new = hold._state.adding
        self._before = terms_of(hold)

    def show(self, form: HoldForm | None = None, **context: Any) -> TemplateResponse:
        form = form or HoldForm(None, self._hold)
        return self._page(
            "hold_form.html",
            title=_("Place a legal hold") if self._is_new else _("Change a legal hold"),
            form=form,
            action=self._url("add") if self._is_new else self._url("change", self._hold.pk),
            version=_digest(self._before),
            **context,
        )

    def post(self) -> HttpResponse:
        data, hold = self._request.POST, self._hold
        if self._is_new:
            try:  # the form brings its key, so that sending it twice makes one hold
                hold.pk = UUID(data.get("key") or str(hold.pk))
            except ValueError as error:
                raise BadRequest("No such key.") from error
        elif data.get("version") != _digest(self._before):
            return self._stale()
        if "end" in data and not self._is_new:
            return self._end(confirmed=data["end"] == "yes")
        form = HoldForm(data, hold)
        if not form.is_valid():
            return self.show(form)
        reviewed = _digest(json.dumps([hold.model, hold.match, hold.schema]))
        if "save" in data and data.get("reviewed") == reviewed:
            return self._add() if self._is_new else self._change()
        codename = get_permission_codename("view", (meta := form.held._meta))  # type: ignore[union-attr]
        return self.show(
            form,
            reviewed=reviewed,
            coverage=coverage_of(hold),
            may_read=self._request.user.has_perm(f"{meta.app_label}.{codename}"),
            only_public=covers_tenants() and not hold.schema,
        )

    def _add(self) -> HttpResponse:
        try:
            with transaction.atomic(router.db_for_write(Hold)):
                self._hold.save()
                self._admin.log_addition(self._request, self._hold, terms_of(self._hold))
        except IntegrityError:
            first = rows(Hold).get(pk=self._hold.pk)
            if terms_of(first) != terms_of(self._hold):  # the browser's Back, for a second hold
                self._hold.pk = Hold().pk
                return self._add()
        return self._saved(_("The hold is in force."))

    def _change(self) -> HttpResponse:
        with transaction.atomic(router.db_for_write(Hold)):
            self._hold.lock()
            if [terms_of(each) for each in rows(Hold).filter(pk=self._hold.pk)] != [self._before]:
                return self._stale()
            self._hold.save()
            self._admin.log_change(self._request, self._hold, _("It was: %s") % self._before)
        return self._saved(_("The hold is changed."))

    def _end(self, *, confirmed: bool) -> HttpResponse:
        if not confirmed:
            title = _("End this legal hold?")
            return self._page("hold_end.html", title=title, version=_digest(self._before))
        rows(Hold).filter(pk=self._hold.pk).update(until=timezone.now())
        self._admin.log_change(self._request, self._hold, _("Ended. It was: %s") % self._before)
        messages.success(self._request, _("The hold has ended. Its expired rows may now go."))
        return HttpResponseRedirect(self._url("changelist"))

    def _saved(self, text: str) -> HttpResponse:
        if self._hold.in_force:
            messages.success(self._request, text)
        else:
            messages.warning(self._request, _("This hold has ended, so it keeps nothing."))
        return HttpResponseRedirect(self._url("changelist"))

    def _stale(self) -> HttpResponse:
        text = _("This hold was changed after you opened it. Here it is as it now stands.")
        messages.warning(self._request, text)
        return HttpResponseRedirect(self._url("change", self._hold.pk))

    def _page(self, template: str, **context: Any) -> TemplateResponse:
        site = self._admin.admin_site
        self._request.current_app = site.name
        context |= {"hold": self._hold, "is_new": self._is_new, "back": self._url("changelist")}
        context |= site.each_context(self._request)
        return TemplateResponse(self._request, f"django_retention/{template}", context)

    def _url(self, name: str, *args: object) -> str:
        site = self._admin.admin_site.name
        return reverse(f"admin:django_retention_hold_{name}", args=args, current_app=site)
