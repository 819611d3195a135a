"""When a row is old. Ages are whole days before NOW, at which the tests stop the clock."""

from datetime import UTC, datetime, timedelta

NOW = datetime(2024, 6, 15, 12, tzinfo=UTC)
MOMENTS = {"epoch": datetime(1970, 1, 1, tzinfo=UTC), "year 1": datetime(1, 1, 1, tzinfo=UTC)}
LAST_MONTHS = {"month_end": range(1, 13), "year_end": [12], "03-31": [3]}


def moment(age):
    return NOW - timedelta(days=age) if isinstance(age, int) else MOMENTS.get(age)


def is_old(age, max_age, counted_from=None):
    """`max_age` is days, or months as "13mo", or None for ever."""
    if max_age is None or not isinstance(age, int):
        return False
    start = moment(age)
    if counted_from:
        start = start.replace(day=1, hour=0)
        while start.month not in LAST_MONTHS[counted_from]:
            start = _months_later(start, 1)
        start = _months_later(start, 1)
    if isinstance(max_age, int):
        return start + timedelta(days=max_age) < NOW
    return start < _months_later(NOW, -int(max_age.removesuffix("mo")))


def _months_later(start, months):
    year, month = divmod(start.year * 12 + start.month - 1 + months, 12)
    return start.replace(year=year, month=month + 1)
