"""The `rows` strategy, written once for every database that provides a `Store`."""
