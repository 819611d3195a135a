from django_retention.backends.mysql.backend import MySQL

__all__ = ["MySQL"]
