"""Types that let an editor and mypy check the settings."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Literal, Required, TypedDict

from django_retention.config.registry import Epoch, FilterSource, Strategy

Duration = timedelta | str | int


class KeepLastOption(TypedDict, total=False):
    count: Required[int]
    per: Sequence[str]


class RetentionPolicy(TypedDict, total=False):
    max_age: Required[Duration]
    batch_size: int | Literal["auto"]
    anchor: str
    epoch: Epoch | None
    filter: FilterSource | None
    cascade: Sequence[str]
    signals: bool
    bypass_delete: bool
    database: str | None
    strategy: Strategy
    create_index: bool
    archive: str | None
    delete_files: bool
    keep_last: KeepLastOption | None


class CallOptions(TypedDict, total=False):
    """The types of `options.CALL_OPTIONS`, as they may be written."""

    max_rows: int | None
    max_batches: int | None
    max_duration: Duration | None
    pause_ms: int | None
    workers: int | None
    max_rows_per_second: int | None
    window: str | None
    max_replica_lag: Duration | None


class RetentionOptions(CallOptions, total=False):
    enabled: bool
    grace: Duration


Retention = Mapping[str, Mapping[str, RetentionPolicy]]
