"""The growth tables that apps have declared. Declaring deletes nothing."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model, Q
from django.utils.functional import Promise

from django_retention.config.names import fold

FilterSource = Mapping[str, Any] | Q | Callable[[], Q] | str
Epoch = Literal["s", "ms", "us", "ns"]
Strategy = Literal["rows", "partitions", "ttl"]


@dataclass(frozen=True, kw_only=True)
class Companion:
    """A table without a model, whose SQL `expression` holds the `field` of the row it goes with."""

    table: str
    expression: str
    field: str


class Declaration(NamedTuple):
    model: type[Model]
    domain: str
    key: str
    anchor: str | None = None
    epoch: Epoch | None = None
    filter: FilterSource | None = None
    protect: FilterSource | None = None
    cascade: tuple[str, ...] = ()
    follow: tuple[Any, ...] = ()
    after: tuple[str, ...] = ()
    strategy: Strategy = "rows"
    bypass_delete: bool = False
    available: Callable[[BaseDatabaseWrapper], bool] | None = None
    companions: Callable[[BaseDatabaseWrapper], Iterable[Companion]] | None = None

    @property
    def address(self) -> tuple[str, str]:
        return fold(self.domain), fold(self.key)


declarations: dict[tuple[tuple[str, str], type[Model]], Declaration] = {}
reservations: dict[tuple[str, str | None], str | Promise] = {}


def register(
    model: type[Model],
    *,
    anchor: str,
    domain: str | None = None,
    key: str | None = None,
    epoch: Epoch | None = None,
    filter: FilterSource | None = None,
    protect: FilterSource | None = None,
    cascade: Iterable[str] = (),
    follow: Iterable[Any] = (),
    after: Iterable[str] = (),
    strategy: Strategy = "rows",
    bypass_delete: bool = False,
    available: Callable[[BaseDatabaseWrapper], bool] | None = None,
    companions: Callable[[BaseDatabaseWrapper], Iterable[Companion]] | None = None,
) -> None:
    """Declare a growth table, so that a policy for it needs only an age. See docs/api.md."""
    declaration = Declaration(
        model=model,
        domain=domain or model._meta.app_label,
        key=key or model.__name__,
        anchor=anchor,
        epoch=epoch,
        filter=filter,
        protect=protect,
        cascade=(cascade,) if isinstance(cascade, str) else tuple(cascade),
        follow=tuple(follow),
        after=(after,) if isinstance(after, str) else tuple(after),
        strategy=strategy,
        bypass_delete=bypass_delete,
        available=available,
        companions=companions,
    )
    declarations[declaration.address, model] = declaration


def reserve(domain: str, key: str | None, reason: str | Promise) -> None:
    """Explain why a key, or with `None` a whole domain, can have no policy."""
    reservations[fold(domain), key and fold(key)] = reason
