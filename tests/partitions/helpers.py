"""Days are counted back from today's midnight, and the policy's cutoff is within day 30."""

from datetime import UTC, datetime, timedelta

from django_retention import prune
from django_retention.models import Hold
from tests.core.helpers import sql
from tests.partitions.models import Reading

NOW = datetime(2024, 6, 30, 12, tzinfo=UTC)
COLUMNS = "n serial, at timestamptz, day date, epoch bigint, tenant int NOT NULL DEFAULT 0"


def midnight(days_ago):
    return NOW.replace(hour=0) - timedelta(days=days_ago)


def table(by="RANGE (at)", columns=COLUMNS, name="reading"):
    sql(f"CREATE TABLE {name} ({columns}) PARTITION BY {by}")


def partition(name, start, end, of="reading", by=None, form=midnight):
    lower, upper = (day if isinstance(day, str) else f"'{form(day)}'" for day in (start, end))
    tail = f" PARTITION BY {by}" if by else ""
    sql(f"CREATE TABLE {name} PARTITION OF {of} FOR VALUES FROM ({lower}) TO ({upper}){tail}")


def default(name="rest", of="reading"):
    sql(f"CREATE TABLE {name} PARTITION OF {of} DEFAULT")


def put(day, rows=1, *, hour=1, tenant=0, into="reading"):
    at = midnight(day) + timedelta(hours=hour)
    sql(
        f"INSERT INTO {into} (at, day, epoch, tenant) "
        f"SELECT '{at}', '{at.date()}', {int(at.timestamp())}, {tenant} "
        f"FROM generate_series(1, {rows})"
    )


def daily(rows_by_day, *, with_default=False, columns=COLUMNS):
    table(columns=columns)
    for day, rows in rows_by_day.items():
        partition(f"d{day}", day, day - 1)
        put(day, rows)
    if with_default:
        default()


def days_left(source="reading"):
    rows = sql(f"SELECT '{NOW.date()}' - day, count(*) FROM {source} GROUP BY 1")
    return dict(rows)


def tables():
    """Every table on disk that a test made, attached or not, but for the partitioned one."""
    rows = sql(
        "SELECT relname FROM pg_class WHERE relkind IN ('r', 'p') "
        "AND relname !~* '^(django_|reading$)' "
        "AND relnamespace::regnamespace::text IN ('public', '\"My Schema\"')"
    )
    return {name for (name,) in rows}


def comment(name):
    return sql(f"SELECT obj_description('{name}'::regclass, 'pg_class')")[0][0]


def policy(model=Reading, **options):
    options = {"max_age": "30d", "anchor": "at", "strategy": "partitions", **options}
    return {"partitions": {model.__name__: options}}


def run(model=Reading, options=None, **arguments):
    (result,) = prune(retention=policy(model, **options or {}), **arguments)
    return result


def outcome(result):
    return result.deleted, result.reason


def foretold(model=Reading, options=None, **arguments):
    """A call, after a dry run that must write nothing and give the same result."""
    before = tables(), days_left(model._meta.db_table)
    dry = run(model, options, dry_run=True, **arguments)
    assert (tables(), days_left(model._meta.db_table)) == before
    result = run(model, options, **arguments)
    assert dry == result, f"{dry}\n{result}"
    return result


def hold(**match):
    return Hold.objects.create(model="partitions.Reading", match=match, reason="A lawsuit")
