"""Types that let an editor and mypy check the settings."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Literal, Required, TypedDict

from django_retention.config.registry import Epoch, FilterSource, Strategy

Duration = timedelta | str | int


class RetentionPolicy(TypedDict, total=False):
    max_age: Required[Duration]
    batch_size: int | Literal["auto"]
    anchor: str
    epoch: Epoch | None
    filter: FilterSource | None
    cascade: Sequence[str]
    signals: bool
    database: str | None
    strategy: Strategy
    create_index: bool
    archive: str | None
    delete_files: bool


class RetentionOptions(TypedDict, total=False):
    enabled: bool
    max_rows: int | None
    max_batches: int | None
    max_duration: Duration | None
    pause_ms: int


Retention = Mapping[str, Mapping[str, RetentionPolicy]]
