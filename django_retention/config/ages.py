"""How long a rule keeps a row: a fixed time, calendar months, or a number of days on the row."""

import re
from calendar import monthrange
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from django_retention.config import durations, values
from django_retention.config.errors import Code, ConfigError
from django_retention.config.names import find, fold

FOREVER = "forever"
NOT_QUITE_FOREVER = {"never", "none", "always", "infinite", "indefinitely", "permanent"}
MOST_MONTHS = 12_000
PERIODS = {"year_end": "12-31", "month_end": None}
LAST_DAY = re.compile(r"([0-9]{2})-([0-9]{2})")
ROW_AGES_EXAMPLE = '{"days_from": "tenant__retention_days", "at_least": "7d", "default": "30d"}'


@dataclass(frozen=True, kw_only=True)
class Age:
    """Calendar arithmetic is in TIME_ZONE. Where a day or an hour is missing, rows go later."""

    duration: timedelta = timedelta(0)
    months: int = 0
    counted_from: str | None = None

    def __str__(self) -> str:
        years, months = divmod(self.months, 12)
        if not self.months:
            return durations.format_duration(self.duration)
        return f"{self.months}mo" if months else f"{years}y"

    @property
    def is_fixed(self) -> bool:
        return not (self.months or self.counted_from)

    def cutoff(self, now: datetime) -> datetime:
        """Rows whose anchor is before it are old."""
        moment = now.astimezone(UTC) - self.duration
        if self.is_fixed:
            return moment
        wall = _add_months(today := _wall(moment), -self.months)
        if self.counted_from:
            # After a short month, only what lies before the next one has had its time.
            wall = self._period_around(wall - timedelta.resolution * (wall.day != today.day))[0]
        return min(_instants(wall))

    def due_at(self, anchor: datetime) -> datetime:
        if self.counted_from:
            anchor = max(_instants(self._period_around(_wall(anchor))[1]))
        if self.months:
            anchor = max(_instants(_add_months(_wall(anchor), self.months)))
        return anchor.astimezone(UTC) + self.duration

    def _period_around(self, wall: datetime) -> tuple[datetime, datetime]:
        midnight = wall.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        last_day = PERIODS.get(self.counted_from or "", self.counted_from)
        if last_day is None:
            return midnight, _add_months(midnight, 1)
        month, day = map(int, last_day.split("-"))
        ends = [
            midnight.replace(year, month) + timedelta(days=min(day, monthrange(year, month)[1]))
            for year in range(wall.year - 1, wall.year + 2)
        ]
        return max(end for end in ends if end <= wall), min(end for end in ends if end > wall)


@dataclass(frozen=True, kw_only=True)
class RowAges:
    days_from: str  # a path to a number field
    at_least: Age
    default: Age | None  # for NULL; without one, such rows stay for ever


def age_reader(read_duration: Callable[[object], timedelta]) -> values.Reader:
    """Its reader gives an `Age`, `RowAges` or `FOREVER`."""

    def read(value: object) -> Age | RowAges | str:
        if isinstance(value, Mapping):
            return _read_row_ages(value)
        if isinstance(value, str) and fold(value) == FOREVER:
            return FOREVER
        if value is None or (isinstance(value, str) and fold(value) in NOT_QUITE_FOREVER):
            hint = _('To keep the rows, write "forever". Beside a `cap`, leave `max_age` out.')
            raise ConfigError(Code.DURATION, _("%r is not an age.") % (value,), hint)
        match = durations.PATTERN.fullmatch(value.strip()) if isinstance(value, str) else None
        if not (match and (unit := durations.MONTHS_IN_UNIT.get(match[2].lower()))):
            return Age(duration=read_duration(value))
        months = float(match[1]) * unit
        if not months.is_integer() or months > MOST_MONTHS or durations.THOUSANDS.match(match[1]):
            message = _("%r is not a whole number of months, up to 1,000 years.") % value
            raise ConfigError(Code.DURATION, message, _('Write one such as "18mo" or "7y".'))
        return Age(months=int(months))

    return read


read_age = age_reader(durations.parse_age)


def read_counted_from(value: object) -> str:
    text = values.text(value)
    if period := find(text, PERIODS):
        return period
    if match := LAST_DAY.fullmatch(text):
        month, day = int(match[1]), int(match[2])
        if 1 <= month <= 12 and 1 <= day <= monthrange(2000, month)[1]:
            return text
    hint = _('Write "year_end", "month_end", or a fiscal year\'s last month and day: "03-31".')
    raise values.invalid(value, hint)


def _read_row_ages(value: Mapping[Any, Any]) -> RowAges:
    hint = _("For example: %s") % ROW_AGES_EXAMPLE
    given = {
        find(str(name), ["days_from", "at_least", "default"]): each for name, each in value.items()
    }
    if None in given or len(given) < len(value) or "days_from" not in given:
        raise values.invalid(value, hint)
    if "at_least" not in given:
        message = _("`at_least` is required, so that a mistyped 0 cannot delete a customer's rows.")
        raise ConfigError(Code.DURATION, message, hint)
    at_least = Age(duration=durations.parse_age(given["at_least"]))
    default: Any = FOREVER if given.get("default") is None else read_age(given["default"])
    if not at_least.duration or isinstance(default, RowAges):
        raise values.invalid(value, _("`at_least` must be more than zero, and `default` an age."))
    if default != FOREVER and _shortest(default) < at_least.duration:
        message = _("`default` may be shorter than `at_least`.")
        raise ConfigError(Code.DURATION, message, _("Raise the one, or lower the other."))
    return RowAges(
        days_from=values.text(given["days_from"]),
        at_least=at_least,
        default=None if default == FOREVER else default,
    )


def _wall(moment: datetime) -> datetime:
    return moment.astimezone(timezone.get_default_timezone()).replace(tzinfo=None)


def _instants(wall: datetime) -> list[datetime]:
    """Two different ones, when the clocks change."""
    zone = timezone.get_default_timezone()
    return [wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)]


def _add_months(wall: datetime, months: int) -> datetime:
    """A day that the month lacks becomes the start of the next month."""
    year, month = divmod(wall.year * 12 + wall.month - 1 + months, 12)
    if wall.day <= (days := monthrange(year, month + 1)[1]):
        return wall.replace(year, month + 1)
    return wall.replace(year, month + 1, days, 0, 0, 0, 0) + timedelta(days=1)


def _shortest(age: Age) -> timedelta:
    years, months = divmod(age.months, 12)
    return age.duration + timedelta(days=365 * years + max(30 * months - 2, 0))
