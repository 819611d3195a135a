"""Shows rules that could lose more than those before them, and lets someone confirm them."""

from django.contrib import messages
from django.http import HttpResponse
from django.utils.translation import gettext as _

from django_retention.admin.actions import Action
from django_retention.history.rule_changes import confirm, distinct, waiting_changes
from django_retention.status.report import PAGE, rows_at_stake


class Confirm(Action):
    def read_target(self) -> None:
        """It may name a policy that has been removed."""

    def act(self) -> HttpResponse | None:
        changes = [each for each in waiting_changes() if each.place.policy == self.target]
        seen = " ".join(sorted(change.digest for change in changes))
        if not changes:
            messages.info(self.request, _("No change of %s waits any more.") % self.target)
            return None
        if self.request.POST.get("confirmed") == seen:
            confirm(changes, self.user)
            self.log(_("Confirmed the rules of %s") % self.target)
            text = _("Confirmed the rules of %s. The next run carries them out.")
            messages.success(self.request, text % self.target)
            return None
        if "confirmed" in self.request.POST:
            messages.warning(self.request, _("The rules have changed again. Read them once more."))
        return self.page(
            "confirm.html",
            title=_("Confirm the new rules of %s?") % self.target,
            target=self.target,
            changes=distinct(changes),
            at_stake=rows_at_stake(changes, PAGE),
            seen=seen,
        )
