"""BSON values in a form that can be hashed, and sent back unchanged."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Wrapped:
    """A document, an array or a decimal, all of which can be an `_id` or an anchor."""

    text: str
    value: Any = field(compare=False, repr=False)


def hashable(value: Any) -> Any:
    return value if isinstance(value, Hashable) else Wrapped(repr(value), value)


def stored(value: Any) -> Any:
    return value.value if type(value) is Wrapped else value
