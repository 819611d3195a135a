"""A small shop with growth tables and orders. These settings are for your own machine only."""

from pathlib import Path

import environ

BASE_DIR = Path(__file__).resolve().parent.parent
env = environ.Env()

RETENTION = {
    # Django's sessions are declared already, so an age is enough. It counts from their expiry.
    "sessions": {"session": {"max_age": "0s"}},
    "shop": {
        "PageView": {"max_age": env("PAGE_VIEW_MAX_AGE", default="30d"), "anchor": "viewed_at"},
        "Job": {
            "max_age": "12w",
            "anchor": "finished_at",
            # Failed jobs stay until someone has looked at them.
            "filter": {"status": "done"},
            "cascade": ["shop.Step"],
        },
        "Order": [
            {
                "name": "contact",
                "max_age": "2y",
                "anchor": "placed_at",
                "anonymize": {"email": "gone-{pk}@example.invalid", "ip": None},
            },
            {
                "name": "books",
                "max_age": "10y",
                "counted_from": "year_end",
                "anchor": "placed_at",
                "cascade": ["shop.Line"],
                "orphans": ["address"],
                "reason": "Bookkeeping law",
            },
        ],
        # Two years after the newest order that was sent to it.
        "Address": {"max_age": "2y", "anchor": "orders__placed_at", "anonymize": {"name": ""}},
    },
}

DATABASES = {"default": env.db("DATABASE_URL", default=f"sqlite:///{BASE_DIR / 'db.sqlite3'}")}
if DATABASES["default"]["ENGINE"] == "django.db.backends.sqlite3":
    # With these, readers never wait for the pruner and writers queue instead of failing.
    DATABASES["default"]["OPTIONS"] = {
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
        "transaction_mode": "IMMEDIATE",
    }

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_retention",
    "shop",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    },
]

SECRET_KEY = env("SECRET_KEY", default="only-for-the-example")
DEBUG = env.bool("DEBUG", default=False)
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "example.urls"
STATIC_URL = "static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
