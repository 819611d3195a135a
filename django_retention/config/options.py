"""The bounds and pacing of a call: `RETENTION_OPTIONS`, and `prune()`'s arguments over it."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, NamedTuple, get_type_hints

from django_retention.config import values
from django_retention.config.durations import parse_duration
from django_retention.config.errors import ConfigErrors
from django_retention.config.windows import Window, parse_window

LONGEST_PAUSE_MS = 3_600_000
MOST_WORKERS = 32


class Option(NamedTuple):
    """A setting that is also an argument of `prune()` and the task, and a flag of the command."""

    read: values.Reader
    metavar: str
    help: str
    paces: bool = False  # a dry run ignores it


class Options(NamedTuple):
    max_rows: Annotated[
        int | None,
        Option(values.whole_number(0), "N", "Delete at most this many rows of each table."),
    ] = None
    max_batches: Annotated[
        int | None,
        Option(values.whole_number(0), "N", "Delete at most this many batches of each table."),
    ] = None
    max_duration: Annotated[
        timedelta | None, Option(parse_duration, "TIME", "Stop after this long, such as 10m.")
    ] = None
    pause_ms: Annotated[
        int,
        Option(
            values.whole_number(0, LONGEST_PAUSE_MS),
            "N",
            "Wait this long between batches.",
            paces=True,
        ),
    ] = 0
    workers: Annotated[
        int, Option(values.whole_number(1, MOST_WORKERS), "N", "Use this many threads.", paces=True)
    ] = 1
    max_rows_per_second: Annotated[
        int | None, Option(values.whole_number(1), "N", "Delete no faster than this.", paces=True)
    ] = None
    window: Annotated[
        Window | None,
        Option(parse_window, "HH:MM-HH:MM", "Delete only between these times of day.", paces=True),
    ] = None
    max_replica_lag: Annotated[
        timedelta | None,
        Option(parse_duration, "TIME", "Wait while a replica is further behind.", paces=True),
    ] = None
    enabled: bool = True
    confirm_changes: bool = True
    grace: timedelta = timedelta(days=2)
    dry_run: bool = False


CALL_OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Options, include_extras=True).items()
    if hasattr(hint, "__metadata__")
}
ARGUMENT_READERS = {name: values.optional(option.read) for name, option in CALL_OPTIONS.items()}
SETTING_READERS: dict[str, values.Reader] = {
    **ARGUMENT_READERS,
    "enabled": values.boolean,
    "confirm_changes": values.boolean,
    "grace": values.optional(parse_duration),
}
EXAMPLE = '{"max_duration": "10m"}'


def parse_options(setting: object, errors: ConfigErrors) -> Options:
    stated = values.read_options(setting, SETTING_READERS, "RETENTION_OPTIONS", EXAMPLE, errors)
    return Options(**{name: value for name, value in stated.items() if value is not None})


def with_arguments(options: Options, arguments: Mapping[str, Any], errors: ConfigErrors) -> Options:
    """An argument that is `None` leaves the setting in force."""
    readers = {**ARGUMENT_READERS, "dry_run": values.boolean}
    given = values.read_options(arguments, readers, "arguments", EXAMPLE, errors)
    chosen = {name: value for name, value in given.items() if value is not None}
    if chosen.get("dry_run"):
        pacing = (name for name, option in CALL_OPTIONS.items() if option.paces)
        chosen |= {name: Options._field_defaults[name] for name in pacing}
    return options._replace(**chosen)
