"""What the app adds to `django.setup()` in a project with the admin."""

import os
import statistics
import subprocess
import sys

from benchmarks.admin_apps import ADMIN_APPS

ROUNDS = 21
SETUP = """
import sys, time, django
from django.conf import settings
policies = {"sessions": {"session": {"max_age": "0s"}}}
settings.configure(INSTALLED_APPS=sys.argv[1:], RETENTION=policies)
began = time.perf_counter()
django.setup()
print(time.perf_counter() - began)
"""


def milliseconds(*apps):
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", SETUP, *ADMIN_APPS, *apps]
    return float(subprocess.check_output(command, env=environment)) * 1000


def report():
    pairs = [(milliseconds(), milliseconds("django_retention")) for _ in range(ROUNDS)]
    without, with_app = map(statistics.median, zip(*pairs, strict=True))
    print(f"\n### startup\n\ndjango.setup(): {without:.1f} ms, and {with_app:.1f} ms with the app")
