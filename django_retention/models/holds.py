"""Legal holds, and how a new one reaches the runners."""

import time
import uuid
from collections.abc import Collection
from typing import Any, ClassVar

from django.core.exceptions import ValidationError
from django.db import connections, models, router, transaction
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from django_retention.history import changes
from django_retention.history.db import on_the_primary, rows, seconds_of
from django_retention.models.runs import PruneRun


def _announce(alias: str) -> None:
    changes.changes.note()
    if connections[alias].in_atomic_block or connections[alias].get_autocommit():
        transaction.on_commit(_outwait_runners, alias, robust=True)


def _outwait_runners() -> None:
    changes.changes.note()
    # A run that is recorded later reads the holds again.
    unfinished = rows(PruneRun).filter(finished_at=None)
    with on_the_primary(unfinished.db):
        if unfinished.exists():
            time.sleep(changes.HOLDS_FRESH_SECONDS)


class HoldQuerySet(models.QuerySet["Hold"]):
    """Bulk writes reach runners as promptly as `save()` does."""

    def bulk_create(self, objs: Any, *args: Any, **kwargs: Any) -> list[Any]:
        objs = list(objs)
        for hold in objs:
            hold.lock()
            hold.full_clean(exclude=["reason"], validate_unique=False)
        created = super().bulk_create(objs, *args, **kwargs)
        _announce(self.db)
        return created

    def update(self, **kwargs: Any) -> int:
        updated = super().update(**kwargs)
        _announce(self.db)
        return updated


class Hold(models.Model):
    """Rows of `model` that match stay, under every policy. See docs/holds.md."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    model = models.CharField(_("model"), max_length=255, help_text=_("A label, such as shop.Job."))
    match = models.JSONField(
        _("match"),
        default=dict,
        blank=True,
        help_text=_('Field values, such as {"customer_id": 42}. {} holds every row.'),
    )
    reason = models.TextField(_("reason"))
    until = models.DateTimeField(
        _("until"), null=True, blank=True, help_text=_("Leave empty for a hold with no end.")
    )
    created_at = models.DateTimeField(_("placed"), default=timezone.now, editable=False)
    # Says which table to stop, should the label one day name no model.
    table = models.CharField(_("table"), max_length=255, blank=True, editable=False)

    schema = models.CharField(
        _("schema"),
        max_length=255,
        blank=True,
        default="",
        help_text=_("One tenant's schema. Leave empty for all."),
    )

    objects: ClassVar[models.Manager["Hold"]] = HoldQuerySet.as_manager()

    class Meta:
        verbose_name = _("legal hold")
        verbose_name_plural = _("legal holds")
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return f"{self.model}: {self.reason[:60]}"

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.lock()
        self.full_clean(validate_unique=False)
        if "model" in (kwargs.get("update_fields") or ()):
            kwargs["update_fields"] = {*kwargs["update_fields"], "table"}
        super().save(*args, **kwargs)
        _announce(self._state.db or "default")

    def lock(self) -> None:
        """Until the transaction ends. On SQLite, one that reads first cannot wait for a runner."""
        own: Any = models.QuerySet(Hold, using=router.db_for_write(Hold)).filter(pk=self.pk)
        if connections[own.db].in_atomic_block:
            own.update(reason=models.F("reason"))

    def clean_fields(self, exclude: Collection[str] | None = None) -> None:
        from django_retention.holds.validation import as_json  # not needed at start-up

        try:
            self.match = as_json({} if self.match is None else self.match)
        except ValueError as error:
            raise ValidationError({"match": str(error)}) from error
        super().clean_fields(exclude)

    def clean(self) -> None:
        from django_retention.holds.validation import validate, validate_schema

        # One that no longer fits its model can still be ended.
        if self.model and (self._state.adding or self.in_force):
            model = validate(self.model, self.match)
            self.model, self.table = model._meta.label, model._meta.db_table
            self.schema = validate_schema(model, self.schema, is_new=self._state.adding)

    @property
    def in_force(self) -> bool:
        until = models.DateTimeField().to_python(self.until)
        return until is None or seconds_of(until) > seconds_of(timezone.now())
