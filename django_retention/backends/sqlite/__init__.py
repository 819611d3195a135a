from django_retention.backends.sqlite.backend import SQLite

__all__ = ["SQLite"]
