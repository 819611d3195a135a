from django_retention.backends.mongodb.backend import MongoDB

__all__ = ["MongoDB"]
