"""A condition for more keys than every batch's statement should carry."""

from collections.abc import Iterable
from typing import Self

from django.db.models import Q
from django.db.models.expressions import RawSQL


class Listed(Q):
    """`pk__in` on one or more integers. As a whole guard, a SQL store tests it in Python."""

    keys: frozenset[int]

    @classmethod
    def of(cls, keys: Iterable[int]) -> Self:
        keys = frozenset(keys)
        # Written out, since a database limits the number of parameters.
        listed = cls(pk__in=RawSQL(",".join(f"{key:d}" for key in keys), ()))
        listed.keys = keys
        return listed
