"""Ages and time limits. A value that could be read in two ways is refused."""

import re
from datetime import timedelta

from django.utils.translation import gettext as _

from django_retention.config.faults import Code, Refusal

LONGEST = timedelta(days=365_000)
UNITS = {
    spelling: length
    for length, spellings in {
        timedelta(milliseconds=1): "ms millisecond milliseconds",
        timedelta(seconds=1): "s sec secs second seconds",
        timedelta(minutes=1): "m min mins minute minutes",
        timedelta(hours=1): "h hr hrs hour hours",
        timedelta(days=1): "d day days",
        timedelta(weeks=1): "w week weeks",
    }.items()
    for spelling in spellings.split()
}
DAYS_IN_CALENDAR_UNIT = {
    **dict.fromkeys(["mo", "mon", "month", "months"], 30),
    **dict.fromkeys(["y", "yr", "yrs", "year", "years"], 365),
}
PATTERN = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?)\s*([A-Za-z]*)")
# "3.650 days" is ten years in much of the world.
THOUSANDS = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")


def parse_duration(value: object) -> timedelta:
    try:
        duration = _parse(value)
    except OverflowError:
        duration = timedelta.max
    if not timedelta(0) <= duration <= LONGEST:
        message = _("A duration must be between zero and 1,000 years.")
        raise Refusal(Code.DURATION, message, _('Write one such as "30d".'))
    return duration


def _parse(value: object) -> timedelta:
    if isinstance(value, timedelta):
        return value
    if isinstance(value, int | float) and not isinstance(value, bool) and value == value:
        return _bare_number(value)
    if not isinstance(value, str) or not (match := PATTERN.fullmatch(value.strip())):
        raise _unreadable(value)
    number, unit = float(match[1]), match[2]
    if THOUSANDS.fullmatch(match[1]):
        raise Refusal(
            Code.DURATION,
            _("The dot in %r could mark thousands or a fraction.") % value,
            _('Write "%(whole)s" or "%(fraction)s".')
            % {"whole": match[1].replace(".", "") + unit, "fraction": f"{match[1]}0{unit}"},
        )
    if not unit:
        return _bare_number(number)
    if unit == "M":
        hint = _('Write "%(minutes)gm" for minutes, or "%(days)gd" for about as many months.')
        raise Refusal(
            Code.DURATION,
            _("%r could mean minutes or months.") % value,
            hint % {"minutes": number, "days": number * 30},
        )
    if days := DAYS_IN_CALENDAR_UNIT.get(unit.lower()):
        message = _("Months and years have no fixed length.")
        raise Refusal(Code.DURATION, message, _('Write it in days: "%gd".') % (number * days))
    if unit.lower() not in UNITS:
        raise _unreadable(value)
    return number * UNITS[unit.lower()]


def _bare_number(number: float) -> timedelta:
    duration = timedelta(milliseconds=number)
    if duration < timedelta(0) or (duration and not duration % timedelta(hours=1)):
        return duration
    written = f"{number:.15g}"
    raise Refusal(
        Code.DURATION,
        _("%s has no unit, and could be days, seconds or milliseconds.") % written,
        _('Write "%(n)sd", "%(n)ss" or "%(n)sms".') % {"n": written},
    )


def _unreadable(value: object) -> Refusal:
    return Refusal(
        Code.DURATION,
        _("%.80r is not a duration.") % (value,),
        _('Write a number and one unit (ms, s, m, h, d or w), such as "30d", or a timedelta.'),
    )


def format_duration(duration: timedelta) -> str:
    """The shortest spelling that `parse_duration` reads back."""
    for unit in ("d", "h", "m", "s"):
        if duration >= UNITS[unit] and not duration % UNITS[unit]:
            return f"{duration // UNITS[unit]}{unit}"
    number = f"{duration / UNITS['ms']:.15g}"
    return f"{number}{'0' if THOUSANDS.fullmatch(number) else ''}ms" if duration else "0s"
