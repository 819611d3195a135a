import os

from tests.settings import *

INSTALLED_APPS = ["django.contrib.contenttypes", "django_retention", "tests.reference"]
MIGRATION_MODULES = {"contenttypes": None}
if os.environ["TEST_DATABASE"].startswith("mongodb"):
    DEFAULT_AUTO_FIELD = "django_mongodb_backend.fields.ObjectIdAutoField"
    INSTALLED_APPS[0] = "tests.mongodb.apps.ContentTypes"


class Router:
    """With no `allow_migrate`, each alias has every table, in use or not."""

    def db_for_write(self, model, **hints):
        return getattr(model, "alias", None)

    db_for_read = db_for_write


DATABASE_ROUTERS = [Router()]
