"""Keeps pg_partman's maintenance working. One set that it cannot handle stops it for all."""

from collections.abc import Sequence

from django_retention.backends.postgresql.partitions.tree import Node
from django_retention.backends.sql.dialect import Dialect, Sql

CONFIGURATION = """
SELECT c.oid::regclass::text,
    has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(c.oid, %s)
FROM pg_extension JOIN pg_class c ON relnamespace = extnamespace AND relname = 'part_config'
WHERE extname = 'pg_partman'
"""
NAMED = """
SELECT c.oid, nspname || '.' || relname AS name
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
"""
MANAGED = f"""
SELECT t.oid FROM ({NAMED}) t JOIN {{}} ON parent_table = name WHERE t.oid = ANY(%s::oid[])
"""
FORGET = f"""
DELETE FROM {{}} WHERE parent_table IN (
    SELECT name FROM ({NAMED}) t JOIN pg_partition_tree(%s::oid) ON t.oid = relid)
"""


def managed(dialect: Dialect, parents: Sequence[Node]) -> set[int]:
    """Those that must keep their last partition: all, if this role cannot find out which."""
    oids = [node.oid for node in parents]
    for table, allowed in dialect.query(Sql(CONFIGURATION, ["SELECT"])):
        if not allowed:
            return set(oids)
        return {oid for (oid,) in dialect.query(_on(table, MANAGED, oids))}
    return set()


def forget(dialect: Dialect, node: Node) -> None:
    """Remove the entries of a sub-partitioned table that is about to go."""
    for table, allowed in dialect.query(Sql(CONFIGURATION, ["DELETE"])):
        if allowed:
            dialect.execute(_on(table, FORGET, node.oid))


def _on(table: str, statement: str, value: object) -> Sql:
    return Sql(statement.format(table.replace("%", "%%")), [value])
