"""Keeps TimescaleDB's continuous aggregates from being refreshed over rows that have gone."""

from django.utils.translation import gettext as _

from django_retention.backends.postgresql.catalogue import regclass
from django_retention.backends.sql.dialect import Dialect, Sql
from django_retention.config.durations import format_duration
from django_retention.config.errors import Code, ConfigError
from django_retention.plan.expiry import PER_SECOND
from django_retention.plan.graph import Table
from django_retention.plan.plans import Plan

# An offset is an interval, or a number in the unit of an integer time column. NULL is no limit.
REACHING_FURTHER = """
SELECT view_name::text, config ->> 'start_offset'
FROM timescaledb_information.continuous_aggregates a
JOIN _timescaledb_catalog.hypertable m ON (m.schema_name, m.table_name)
    = (materialization_hypertable_schema, materialization_hypertable_name)
JOIN timescaledb_information.jobs ON proc_name = 'policy_refresh_continuous_aggregate'
    AND config -> 'mat_hypertable_id' = to_jsonb(m.id)
WHERE to_regclass(format('%%I.%%I', a.hypertable_schema, a.hypertable_name)) = to_regclass(%s)
  AND CASE jsonb_typeof(config -> 'start_offset')
      WHEN 'string' THEN now() - (config ->> 'start_offset')::interval < now() - %s::interval
      WHEN 'number' THEN (config ->> 'start_offset')::numeric > %s::numeric
      END IS NOT FALSE
ORDER BY 1 LIMIT 1
"""


def check_refresh_windows(dialect: Dialect, plan: Plan, table: Table) -> None:
    """A refresh erases the buckets whose rows are gone, whether by a drop or by a delete."""
    policy = plan.policy
    seconds = (plan.now - plan.expiry.cutoff).total_seconds()
    in_units = int(seconds * PER_SECOND[policy.epoch]) if policy.epoch else None
    params = [*regclass(dialect, table), f"{seconds} seconds", in_units]
    for view, offset in dialect.query(Sql(REACHING_FURTHER, params)):
        message = _(
            "The continuous aggregate %(view)s is refreshed over rows of %(table)s that are older "
            "than %(age)s (its start_offset is %(offset)s), so it would lose their totals."
        )
        age = format_duration(plan.now - plan.expiry.cutoff)
        names = {"view": view, "table": table.name, "age": age, "offset": offset or "NULL"}
        hint = _("Give its refresh policy a start_offset of %(age)s or less, or raise `max_age`.")
        raise ConfigError(Code.STRATEGY, message % names, hint % names)
