"""A django-oscar shop."""

import oscar
from oscar.defaults import *

from tests.settings import *

INSTALLED_APPS = ["django_retention", *oscar.INSTALLED_APPS]
HAYSTACK_CONNECTIONS = {"default": {"ENGINE": "haystack.backends.simple_backend.SimpleEngine"}}
HAYSTACK_SIGNAL_PROCESSOR = "haystack.signals.BaseSignalProcessor"
SITE_ID = 1
STATIC_URL = "static/"
