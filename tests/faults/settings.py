import os

from tests.settings import *

INSTALLED_APPS = ["django_retention", "tests.faults.tables"]
if os.environ["TEST_DATABASE"].startswith("mongodb"):
    DEFAULT_AUTO_FIELD = "django_mongodb_backend.fields.ObjectIdAutoField"
