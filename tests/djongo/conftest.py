from tests.mongodb import helpers  # noqa: F401  It listens only to clients that are made later.
