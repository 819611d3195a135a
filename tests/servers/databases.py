"""Every kind of database by name: `with KINDS["mariadb"]() as server`."""

from tests.servers.mongodb import mongodb, mongodb_standalone
from tests.servers.mysql import mariadb, mysql, mysql9
from tests.servers.postgresql import pgbouncer, postgresql, postgresql15
from tests.servers.sqlite import sqlite
from tests.servers.timescale import timescale

KINDS = {
    "sqlite": sqlite,
    "postgresql": postgresql,
    "postgresql15": postgresql15,
    "pgbouncer": pgbouncer,
    "timescale": timescale,
    "mysql": mysql,
    "mysql9": mysql9,
    "mariadb": mariadb,
    "mongodb": mongodb,
    "mongodb-standalone": mongodb_standalone,
}
