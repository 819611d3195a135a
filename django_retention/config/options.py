"""The bounds and pacing of a call: `RETENTION_OPTIONS`, and `prune()`'s arguments over it."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from django_retention.config import values
from django_retention.config.durations import parse_duration
from django_retention.config.faults import Faults
from django_retention.config.windows import Window, parse_window

LONGEST_PAUSE_MS = 3_600_000
MOST_WORKERS = 32
NOT_FOR_A_DRY_RUN = ("pause_ms", "workers", "max_rows_per_second", "window", "max_replica_lag")


class Options(NamedTuple):
    max_rows: int | None = None
    max_batches: int | None = None
    max_duration: timedelta | None = None
    pause_ms: int = 0
    workers: int = 1
    max_rows_per_second: int | None = None
    window: Window | None = None
    max_replica_lag: timedelta | None = None
    enabled: bool = True
    grace: timedelta = timedelta(days=2)
    dry_run: bool = False


ARGUMENT_READERS: dict[str, values.Reader] = {
    "max_rows": values.optional(values.whole_number(0)),
    "max_batches": values.optional(values.whole_number(0)),
    "max_duration": values.optional(parse_duration),
    "pause_ms": values.optional(values.whole_number(0, LONGEST_PAUSE_MS)),
    "workers": values.optional(values.whole_number(1, MOST_WORKERS)),
    "max_rows_per_second": values.optional(values.whole_number(1)),
    "window": values.optional(parse_window),
    "max_replica_lag": values.optional(parse_duration),
}
SETTING_READERS: dict[str, values.Reader] = {
    **ARGUMENT_READERS,
    "enabled": values.boolean,
    "grace": values.optional(parse_duration),
}
EXAMPLE = '{"max_duration": "10m"}'


def parse_options(setting: object, faults: Faults) -> Options:
    stated = values.read_options(setting, SETTING_READERS, "RETENTION_OPTIONS", EXAMPLE, faults)
    return Options(**{name: value for name, value in stated.items() if value is not None})


def with_arguments(options: Options, arguments: Mapping[str, Any], faults: Faults) -> Options:
    """An argument that is `None` leaves the setting in force."""
    readers = {**ARGUMENT_READERS, "dry_run": values.boolean}
    given = values.read_options(arguments, readers, "arguments", EXAMPLE, faults)
    chosen = {name: value for name, value in given.items() if value is not None}
    if chosen.get("dry_run"):
        chosen |= {name: Options._field_defaults[name] for name in NOT_FOR_A_DRY_RUN}
    return options._replace(**chosen)
