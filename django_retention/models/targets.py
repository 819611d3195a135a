"""The columns that say which target a row is about."""

from django.db import models
from django.utils.translation import gettext_lazy as _


class Targeted(models.Model):
    """Beside `database`, the alias. Both are blank in a row that is older than these columns."""

    database_name = models.TextField(_("database name"), blank=True, default="")
    schema = models.CharField(_("schema"), max_length=255, blank=True, default="")

    class Meta:
        abstract = True
