"""Keeps every connection of a call at the caller's target. See docs/schemas.md.

A `Route` remembers where one of the caller's connections is. A `Pin` holds a connection, on any
thread, to a route. It is an execute wrapper, so it also sees the statements of other code, such as
delete receivers. Those start at the target too, and are free to go elsewhere.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from typing import Any

from django.db import connections

from django_retention.backends.pinning.mysql import MySQLPin
from django_retention.backends.pinning.pin import Pin
from django_retention.backends.pinning.postgresql import PostgreSQLPin
from django_retention.backends.pinning.route import Route as Route
from django_retention.plan.target import Target

PINS: dict[str, type[Pin]] = {"postgresql": PostgreSQLPin, "mysql": MySQLPin}


@contextmanager
def pinned(routes: Iterable[Route]) -> Iterator[None]:
    """Holds this thread's connections to the routes. It runs no query until they are used."""
    with ExitStack() as stack:
        for route in routes:
            _pin(connections[route.alias], route, stack)
        yield


@contextmanager
def own_connections(routes: Iterable[Route], *, pooled: bool = True) -> Iterator[None]:
    """For a thread of ours: its connections follow the routes, and are closed at the end."""
    routes = list(routes)
    with ExitStack() as stack:
        connections.close_all()  # an executor's thread may have been used before
        for route in routes:
            connection = connections[route.alias]
            stack.callback(setattr, connection, "settings_dict", connection.settings_dict)
            connection.settings_dict = route.settings if pooled else _unpooled(route.settings)
        stack.callback(connections.close_all)
        stack.enter_context(pinned(routes))
        yield


@contextmanager
def second_connection(connection: Any) -> Iterator[Any]:
    """Another connection to the same target, which takes no place in Django's pool."""
    route = route_of(connection)
    route.target()
    second = type(connection)(_unpooled(connection.settings_dict), connection.alias)
    with closing(second), ExitStack() as stack:
        _pin(second, route, stack)
        yield second


def on_target(connection: Any) -> AbstractContextManager[None]:
    """Statements inside are ours: they reach the target, wherever the session has got to."""
    return _pin_of(connection) or nullcontext()


def target_of(alias: str) -> Target:
    """The call's target, and outside a call where the connection is now."""
    with on_target(connections[alias]):
        return route_of(connections[alias]).target()


def route_of(connection: Any) -> Route:
    pin = _pin_of(connection)
    return pin.route if pin else Route(connection)


def routes_from_here() -> list[Route]:
    """What another thread needs, to be where this one is."""
    return [route_of(each).asked() for each in connections.all(initialized_only=True)]


def pool_size(alias: str) -> int | None:
    """The most connections that Django's pool will open, if the alias has one."""
    pool = getattr(connections[alias], "pool", None)
    return pool.max_size if pool else None


def _pin(connection: Any, route: Route, stack: ExitStack) -> None:
    pin = _pin_of(connection)
    if (kind := PINS.get(connection.vendor)) and not (pin and pin.route is route):
        stack.callback(kind(connection, route).release)


def _pin_of(connection: Any) -> Pin | None:
    for wrapper in reversed(connection.execute_wrappers):
        if isinstance(wrapper, Pin):
            return wrapper
    return None


def _unpooled(settings: dict[str, Any]) -> dict[str, Any]:
    if not settings["OPTIONS"].get("pool"):
        return settings
    return {**settings, "OPTIONS": {**settings["OPTIONS"], "pool": False}}
