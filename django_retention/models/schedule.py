"""What an auditor may ask for after the runs themselves have been pruned."""

import uuid

from django.db import models
from django.utils.translation import gettext_lazy as _


class RuleChange(models.Model):
    """One version of a policy's rules on one database. See docs/changes.md."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    policy = models.CharField(_("policy"), max_length=255)
    database = models.CharField(_("database"), max_length=255)
    # Only where the history is in another database, which other sites may share.
    database_name = models.CharField(_("database name"), max_length=255, blank=True)
    table = models.CharField(_("table"), max_length=255)
    rules = models.JSONField(_("rules"), default=list)  # if `removed`, the last that it had
    removed = models.BooleanField(_("removed"), default=False)
    risks = models.JSONField(_("what it could lose"), default=list)
    changed_at = models.DateTimeField(_("changed"))
    confirmed_by = models.CharField(_("confirmed by"), max_length=255, blank=True)
    # A digest of the policy, its database and the version before, so that only one follows it.
    follows = models.CharField(max_length=64, editable=False)
    number = models.IntegerField(editable=False)
    superseded = models.BooleanField(default=False, editable=False)

    class Meta:
        verbose_name = _("change of rules")
        verbose_name_plural = _("changes of rules")
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["follows"], name="django_retention_change")]

    def __str__(self) -> str:
        return self.policy


class MonthlyTotal(models.Model):
    """What one policy did to one target in one month."""

    # Derived from the next four, so that there is only one.
    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    month = models.CharField(_("month"), max_length=7)  # as "2027-01"
    policy = models.CharField(_("policy"), max_length=255)
    database = models.CharField(_("database"), max_length=255)
    schema = models.CharField(_("schema"), max_length=255, blank=True)
    deleted = models.BigIntegerField(_("rows deleted"), default=0)
    anonymized = models.BigIntegerField(_("rows anonymised"), default=0)
    runs = models.BigIntegerField(_("runs"), default=0)
    interrupted = models.BigIntegerField(_("interrupted runs"), default=0)
    counts = models.JSONField(_("rows deleted, by table"), default=dict)
    # With these, each run is added exactly once, even where there are no transactions.
    version = models.BigIntegerField(default=0, editable=False)
    last_added = models.JSONField(default=list, editable=False)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.month} {self.policy}"
