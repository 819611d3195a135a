"""What tells MySQL's and MariaDB's batches that a cascade may have been added."""

from typing import TYPE_CHECKING

from django_retention.backends.mysql import catalogue
from django_retention.backends.sql.cascades import CascadeCheck
from django_retention.backends.sql.dialect import Sql

if TYPE_CHECKING:
    from django_retention.backends.mysql.backend import MySQL

# MariaDB opens each table to find its foreign keys, so it is asked for one schema alone.
IN_ONE_SCHEMA = """
SELECT table_name, constraint_name FROM information_schema.key_column_usage
WHERE table_schema = %s AND referenced_table_name IN %s
"""
# These move when a statement begins. They speak for the other schemas, and for a changed rule.
MIGRATIONS = """
SHOW GLOBAL STATUS WHERE variable_name IN ('Com_create_table', 'Com_alter_table')
"""


class MySQLCascadeCheck(CascadeCheck):
    dialect: "MySQL"

    def version(self) -> object:
        places = [self.dialect.locate(table) for table in self.tables]
        if self.dialect.connection.mysql_is_mariadb:
            names = tuple(name for _schema, name in places)
            schemas = dict.fromkeys(schema for schema, _name in places)
            statements = [Sql(MIGRATIONS), *(Sql(IN_ONE_SCHEMA, [each, names]) for each in schemas)]
        else:
            every = " UNION ALL ".join([catalogue.RULES] * len(places))
            statements = [Sql(every, [part for place in places for part in place])]
        return [set(self.dialect.query(statement)) for statement in statements]
