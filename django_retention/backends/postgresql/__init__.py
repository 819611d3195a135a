from django_retention.backends.postgresql.backend import PostgreSQL

__all__ = ["PostgreSQL"]
