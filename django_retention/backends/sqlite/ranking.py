"""`keep_last` on times that are text, whose order is not that of their instants."""

from collections.abc import Sequence

from django_retention.backends.sql.dialect import Sql
from django_retention.backends.sql.ranking import Newest
from django_retention.plan.stored_dates import JULIAN_DAY


class NewestByInstant(Newest):
    def _rank(self, order: Sequence[str]) -> list[str]:
        return [JULIAN_DAY.format(order[0]), *order]  # it rounds to milliseconds

    def _has_enough_newer(self, newer: str, ours: Sequence[str], where: Sql) -> Sql:
        # Two offsets differ by little more than a day, which bounds the search in the index.
        near = f"{self._order[0]} >= date(substr({ours[0]}, 1, 10), '-2 days')"
        return self._nth("1", where & Sql(f"{near} AND {newer}"), self._count)
