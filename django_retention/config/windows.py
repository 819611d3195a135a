"""The hours of the day in which deleting is allowed."""

import re
from dataclasses import dataclass
from datetime import time

from django.utils.translation import gettext as _

from django_retention.config.values import invalid

CLOCK = r"([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])"
PATTERN = re.compile(rf"{CLOCK}\s*[-\N{{EN DASH}}]\s*{CLOCK}")


@dataclass(frozen=True)
class Window:
    opens: time
    closes: time

    def __contains__(self, moment: time) -> bool:
        if self.opens < self.closes:
            return self.opens <= moment < self.closes
        return moment >= self.opens or moment < self.closes

    def __str__(self) -> str:
        return f"{self.opens:%H:%M}-{self.closes:%H:%M}"


def parse_window(value: object) -> Window:
    match = PATTERN.fullmatch(value.strip()) if isinstance(value, str) else None
    if not match:
        raise invalid(value, _('Write two times on the 24-hour clock, such as "22:00-06:00".'))
    opens, closes = (int(match[1]), int(match[2])), (int(match[3]), int(match[4]))
    if opens == closes:
        raise invalid(value, _('That could mean always or never. All day is "00:00-24:00".'))
    return Window(time(opens[0] % 24, opens[1]), time(closes[0] % 24, closes[1]))
