from tests.celery_task.broker_settings import *
from tests.settings import *

INSTALLED_APPS = ["django.contrib.sessions", "django_celery_beat", "django_retention"]
RETENTION = {"sessions": {"Session": {"max_age": "0s", "anchor": "expire_date"}}}
