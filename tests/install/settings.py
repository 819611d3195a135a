"""These tests run other projects in subprocesses, and need no app themselves."""

SECRET_KEY = "only-for-tests"
