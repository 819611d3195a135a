from tests.settings import *

INSTALLED_APPS = ["django.contrib.contenttypes", "django_retention", "tests.rules"]
