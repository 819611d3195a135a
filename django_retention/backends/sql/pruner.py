"""Row batches on a SQL database, with the notices that only its store can give."""

from threading import Event

from django.utils.translation import gettext as _

from django_retention.backends.base import Outlook
from django_retention.backends.rows.pruner import RowPruner
from django_retention.backends.sql.store import SqlStore
from django_retention.config.faults import listing
from django_retention.plan.expiry import undated_notice


class SqlPruner(RowPruner):
    store: SqlStore
    _searched_for_undated = False

    def verify(self) -> None:
        super().verify()
        if self.store.rehearsing:
            self.notices += self._trigger_notices()
        self._glance()

    def ensure_indexes(self, cancel: Event) -> bool:
        was_indexed, complete = self.store.indexed, super().ensure_indexes(cancel)
        if not was_indexed:
            self._glance()
        return complete

    def look(self, limit: int) -> Outlook:
        outlook = super().look(limit)
        # Only now is the search short, since the old rows that it would pass over are gone.
        if outlook in {Outlook.FINISHED, Outlook.LOCKED} and not self._searched_for_undated:
            if self.store.has_undated():
                self._note_undated()
            self._searched_for_undated = True
        return outlook

    def _trigger_notices(self) -> list[str]:
        message = _(
            "%(table)s has a trigger or rule that can forbid or replace a delete, which a dry run "
            "cannot foresee: %(names)s."
        )
        return [
            message % {"table": table.name, "names": listing(names)}
            for table in self.plan.graph.tables
            if (names := self.store.dialect.delete_triggers(table))
        ]

    def _glance(self) -> None:
        if self.store.indexed and self.store.begins_with_undated():
            self._note_undated()

    def _note_undated(self) -> None:
        self._searched_for_undated = True
        if (notice := undated_notice(self.plan.policy)) not in self.notices:
            self.notices.append(notice)
