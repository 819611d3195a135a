"""When restored rows would be pruned again."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from django.db.models import DateTimeField
from django.utils import timezone
from django.utils.translation import gettext as _

from django_retention.backends.records import Record, Records
from django_retention.config.anchors import value_field
from django_retention.config.durations import format_duration
from django_retention.config.policies import Policy
from django_retention.plan.edges import column_of, table_of
from django_retention.plan.expiry import anchor_moment, current_time
from django_retention.plan.graph import Table


class Ages:
    def __init__(self, label: str, policies: Sequence[Policy]) -> None:
        self._label = label
        self.policies = policies
        self._oldest: dict[Policy, datetime] = {}

    def note(self, records: Records, table: Table, rows: Iterable[Record]) -> None:
        policies = [each for each in self.policies if table_of(each.anchor.model) == table]
        for row in rows if policies else ():
            for policy in policies:
                value = records.decode(row.get(column_of(policy.anchor, records.connection)))
                # Infinity and the like say nothing of when.
                with suppress(ValueError, TypeError, OverflowError):
                    moment = _moment(policy, value, records.connection)
                    self._oldest[policy] = min(moment, self._oldest.get(policy, moment))

    def result(self) -> list[str]:
        if not self.policies:
            return [_("No policy in RETENTION covers %s, so the rows stay.") % self._label]
        hold = f'Hold.objects.create(model={json.dumps(self._label)}, match={{...}}, reason="...")'
        advice = _("To keep them, run this again with --hold REASON, or place a hold with %s.")
        return [*map(self._when, self.policies), advice % hold]

    def _when(self, policy: Policy) -> str:
        names = {"name": policy.name, "age": format_duration(policy.max_age)}
        oldest = self._oldest.get(policy)
        if oldest is None or oldest <= current_time() - policy.max_age:
            return (
                _("%(name)s keeps %(age)s, so they would be pruned again by its next run.") % names
            )
        due = timezone.localtime(oldest + policy.max_age, timezone.get_default_timezone())
        message = _("%(name)s keeps %(age)s, so they would be pruned again from %(due)s on.")
        return message % (names | {"due": f"{due:%Y-%m-%d %H:%M %Z}"})


def _moment(policy: Policy, value: Any, connection: Any) -> datetime:
    if policy.epoch:
        return anchor_moment(policy, float(value))
    moment = value if isinstance(value, datetime) else datetime.fromisoformat(value)
    if not isinstance(value_field(policy.anchor), DateTimeField):
        return anchor_moment(policy, date(moment.year, moment.month, moment.day))
    return anchor_moment(policy, moment.replace(tzinfo=moment.tzinfo or connection.timezone))
