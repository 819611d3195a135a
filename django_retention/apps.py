from django.apps import AppConfig
from django.core import checks
from django.db.models.signals import post_migrate, pre_migrate
from django.utils.module_loading import autodiscover_modules
from django.utils.translation import gettext_lazy as _

from django_retention import migrating
from django_retention.checks import check_databases, check_settings, check_start_up
from django_retention.presets import register_installed


class RetentionConfig(AppConfig):
    name = "django_retention"
    verbose_name = _("Retention")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        register_installed()
        autodiscover_modules("retention")
        checks.register(check_settings, "retention")
        checks.register(check_databases, checks.Tags.database)
        pre_migrate.connect(migrating.before_migrations)
        post_migrate.connect(migrating.after_migrations)
        check_start_up()
