"""Conditions that Django's own lookups cannot state."""

from datetime import datetime
from typing import Any

from django.core.exceptions import EmptyResultSet, FullResultSet
from django.db.models import Lookup, Q

from django_retention.plan.stored_dates import (
    HAS_OFFSET,
    JULIAN_DAY,
    Sql,
    in_session_zone,
    utc_text,
)

SECONDS_IN_A_DAY = 86_400


class NotTrue(Lookup):
    """Unlike `~Q`, it always holds where the condition is NULL, and it loses no row to a join."""

    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> Sql:
        try:
            sql, params = compiler.compile(self.lhs)
        except EmptyResultSet:
            raise FullResultSet from None
        except FullResultSet:
            raise EmptyResultSet from None
        return f"({sql}) IS NOT TRUE", tuple(params)


class Pending(NotTrue):
    """The same, in a form that SQLite can match with a partial index."""

    def as_sqlite(self, compiler: Any, connection: Any) -> Sql:
        sql, params = self.as_sql(compiler, connection)
        written = sql % tuple(map(connection.schema_editor().quote_value, params))
        return written.replace("%", "%%"), ()


def not_true(condition: Q) -> Q:
    return Q(NotTrue(condition, None)) if condition else Q(pk__in=[])


class OlderThanDays(Lookup):
    """Whether the anchor, `lhs`, lies more than `rhs` days before a moment.

    The days are never turned into a date, which a huge value would overflow.
    """

    def __init__(self, lhs: Any, rhs: Any, *, now: datetime, stored: Any, per_day: int) -> None:
        """`stored` is the moment as a value of the anchor. `per_day` is for a number anchor."""
        super().__init__(lhs, rhs)
        self.now, self.stored, self.per_day = now, stored, per_day

    def as_sql(self, compiler: Any, connection: Any) -> Sql:
        (anchor, _none), (days, _none) = map(compiler.compile, (self.lhs, self.rhs))
        if self.per_day:
            return f"{anchor} < %s - {days} * (%s * 1e0)", (self.stored, self.per_day)
        is_time = isinstance(self.stored, datetime)
        stored = self.lhs.output_field.get_db_prep_value(self.stored, connection)
        elapsed, params = getattr(self, f"_on_{connection.vendor}")(anchor, stored, connection)
        # A date is old only once its whole day is.
        return f"{elapsed} > {days}" if is_time else f"{elapsed} >= {days} + 1e0", params

    def _on_postgresql(self, anchor: str, stored: Any, _connection: Any) -> Sql:
        seconds = f"date_part('epoch', %s) - date_part('epoch', {anchor})"
        return f"({seconds}) / {SECONDS_IN_A_DAY}", (stored,)

    def _on_mysql(self, anchor: str, stored: Any, connection: Any) -> Sql:
        ends = [str(stored)]
        if isinstance(self.stored, datetime):
            ends += in_session_zone(self.lhs.target, self.now, connection)
        return f"TIMESTAMPDIFF(MICROSECOND, {anchor}, %s) / {SECONDS_IN_A_DAY}e6", (min(ends),)

    def _on_sqlite(self, anchor: str, stored: Any, _connection: Any) -> Sql:
        if not isinstance(self.stored, datetime):
            return f"julianday(%s) - julianday(substr({anchor}, 1, 10))", (str(stored),)
        now = f"julianday(CASE WHEN {HAS_OFFSET.format(anchor)} THEN %s ELSE %s END)"
        # julianday() rounds to milliseconds.
        return f"{now} - {JULIAN_DAY.format(anchor)} - 2e-8", (utc_text(self.now), str(stored))
