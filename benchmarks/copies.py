"""A fresh copy of the filled database for each run."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

FILLED, COPY = "filled", "copy"


def postgresql(server):
    with server.connect() as connection:
        connection.execute(f"DROP DATABASE IF EXISTS {COPY} (FORCE)")
        connection.execute(f"CREATE DATABASE {COPY} TEMPLATE {FILLED} STRATEGY FILE_COPY")


def sqlite(server):
    target = Path(server.database(COPY)["NAME"])
    for leftover in target.parent.glob(f"{target.name}*"):
        leftover.unlink()
    shutil.copyfile(server.database(FILLED)["NAME"], target)


def mysql(server):
    with server.connect(FILLED) as connection, connection.cursor() as cursor:
        cursor.execute("SET foreign_key_checks = 0, sql_log_bin = 0")
        cursor.execute(f"DROP DATABASE IF EXISTS {COPY}")
        cursor.execute(f"CREATE DATABASE {COPY}")
        cursor.execute("SHOW TABLES")
        tables = [table for (table,) in cursor.fetchall()]
        cursor.execute(f"USE {COPY}")
        for table in tables:
            cursor.execute(f"SHOW CREATE TABLE {FILLED}.{table}")
            cursor.execute(cursor.fetchone()[1])
            cursor.execute(f"INSERT INTO {table} SELECT * FROM {FILLED}.{table}")
            cursor.execute(f"ANALYZE TABLE {table}")
            cursor.execute(f"FLUSH TABLES {table} FOR EXPORT")  # writes its dirty pages
            cursor.execute("UNLOCK TABLES")


def mongodb(server):
    with server.connect() as client:
        client.drop_database(COPY)
        for name in client[FILLED].list_collection_names():
            client[FILLED][name].aggregate([{"$out": {"db": COPY, "coll": name}}])
            indexes = list(client[FILLED][name].list_indexes())
            client[COPY].command("createIndexes", name, indexes=indexes)
        client.admin.command("fsync")


@contextmanager
def fresh_copy(server, *, old_snapshot):
    {"postgresql": postgresql, "sqlite": sqlite, "mysql": mysql, "mongodb": mongodb}[server.vendor](
        server
    )
    os.sync()
    if not old_snapshot:
        yield
        return
    with server.connect(COPY) as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        yield
