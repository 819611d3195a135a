"""What a call must know about many schemas, at far less than the cost of planning in each."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from django_retention.backends.postgresql.catalogue import quoted
from django_retention.backends.sql.dialect import Dialect, Sql

# Row security would hide expired rows from a count, and the index of a parent says too little.
TABLES = """
SELECT nspname::text, relname::text,
       CASE WHEN relkind = 'r' AND NOT relrowsecurity AND NOT relhassubclass THEN ARRAY(
           SELECT attname::text FROM pg_index
           JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
           JOIN pg_class i ON i.oid = indexrelid JOIN pg_am a ON a.oid = i.relam
           WHERE indrelid = c.oid AND indisvalid AND indpred IS NULL AND amname = 'btree'
       ) ELSE '{}' END
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relname = ANY(%s::name[]) AND relkind IN ('r', 'p', 'v', 'm', 'f')
"""


def tables_by_schema(
    dialect: Dialect, names: Collection[str], schemas: Collection[str] | None
) -> dict[str, dict[str, list[str]]]:
    """Where these tables are. With a plain table come the columns that lead its indexes."""
    statement = Sql(TABLES, [list(names)])
    if schemas is not None:
        statement &= Sql("nspname = ANY(%s::name[])", [list(schemas)])
    found: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for schema, table, indexed in dialect.query(statement):
        found[schema][table] = indexed
    return found


def count_in(dialect: Dialect, search_path: Sequence[str], queries: Sequence[Sql]) -> list[int]:
    """The number of rows of each query under this path, in one round trip."""
    path = ", ".join(quoted(schema) for schema in search_path).replace("%", "%%")
    counts = ", ".join(f"(SELECT count(*) FROM ({each.text}) found)" for each in queries)
    text = f"SET LOCAL search_path = {path}; SET LOCAL enable_seqscan = off; SELECT {counts}"
    if dialect.connection.in_atomic_block:  # where that setting would outlast the query
        text = text.replace("SET LOCAL enable_seqscan = off; ", "")
    with dialect.giving_way():
        return list(dialect.query(Sql(text, [p for each in queries for p in each.params]))[0])
