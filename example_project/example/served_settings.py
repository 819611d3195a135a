"""The example with Celery and a strict Content Security Policy, as serve.py runs it."""

from django.utils.csp import CSP

from example.settings import *

CELERY_BROKER_URL = env("CELERY_BROKER_URL")
CELERY_BEAT_SCHEDULE = {
    "retention": {
        "task": "django_retention.tasks.prune_retention",
        # Frequent, short and slow, so that there is something to watch. Hourly suits most sites.
        "schedule": 20,
        "kwargs": {"max_duration": "12s"},
    },
}
RETENTION_OPTIONS = {"pause_ms": 1000}

MIDDLEWARE = [*MIDDLEWARE, "django.middleware.csp.ContentSecurityPolicyMiddleware"]
SECURE_CSP = {"default-src": [CSP.SELF], "style-src": [CSP.SELF, CSP.NONCE]}
TEMPLATES[0]["OPTIONS"]["context_processors"].append("django.template.context_processors.csp")
ROOT_URLCONF = "example.served_urls"
