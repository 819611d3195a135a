"""Runs each suite of tests against a real database server. CONTRIBUTING.md explains it."""
