from django.db import connection

from tests.core.helpers import sql

SCHEMAS = ("public", "acme", "bolt")
ROWS = 30
ONLY_ACME = {"public": ROWS, "acme": 0, "bolt": ROWS}


def sessions():
    return {each: sql(f"SELECT count(*) FROM {each}.django_session")[0][0] for each in SCHEMAS}


def where():
    return connection.schema_name, sql("SELECT current_schema()")[0][0]
