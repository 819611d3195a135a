"""A TimescaleDB server that someone else runs, since no registry has a build of it."""

import os
from contextlib import contextmanager

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from tests.servers.process import ServerError


class Timescale:
    kind = "timescale"
    vendor = "postgresql"

    def __init__(self, url):
        self._url = url
        self.created = []

    def database(self, name):
        options = conninfo_to_dict(self._url)
        options.pop("dbname", None)
        login = {key.upper(): options.pop(key, "") for key in ("user", "password", "host", "port")}
        return {"ENGINE": "django.db.backends.postgresql", "NAME": name, "OPTIONS": options} | login

    def connect(self, name=None):
        return psycopg.connect(self._url, dbname=name, autocommit=True)

    def execute(self, statement, name):
        with self.connect() as connection:
            connection.execute(sql.SQL(statement).format(sql.Identifier(name)))

    def create_database(self, name):
        self.execute("CREATE DATABASE {}", name)
        self.created.append(name)


@contextmanager
def timescale():
    """The server at TIMESCALE_URL. Only the databases made through it are dropped afterwards."""
    if not (url := os.environ.get("TIMESCALE_URL")):
        raise ServerError("Set TIMESCALE_URL to postgresql://user:password@host:port/postgres.")
    server = Timescale(url)
    try:
        yield server
    finally:
        for name in server.created:
            server.execute("DROP DATABASE IF EXISTS {} WITH (FORCE)", name)
