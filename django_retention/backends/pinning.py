"""Keeps every connection of a call at the caller's target. See docs/schemas.md.

A `Route` remembers where one of the caller's connections is. A `Pin` holds a connection, on any
thread, to a route. It is an execute wrapper, so it also sees the statements of other code, such as
delete receivers. Those start at the target too, and are free to go elsewhere.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from threading import Lock
from typing import Any, Self

from django.db import Error, connections
from django.db.backends.signals import connection_created

from django_retention.backends import backend_class, backend_for
from django_retention.compat import execute_wrappers, shared_between_threads
from django_retention.plan.target import Server, Session, Target, tenant_of

Execute = Callable[[str, Any, bool, dict[str, Any]], Any]


class Route:
    """The server is asked once, when the target is first needed."""

    def __init__(self, connection: Any) -> None:
        self.alias: str = connection.alias
        self.settings = connection.settings_dict
        self.tenant = tenant_of(connection)
        self.caller = connection
        # A session may hold a `SET` or a `USE`. A closed connection is where any new one would be.
        self.has_session = connection.connection is not None
        self.known: Target | None = None
        self._error: Exception | None = None
        self._lock = Lock()
        self._abandoned = False

    @classmethod
    def to(cls, target: Target) -> Self:
        """One that no connection of the caller's has taken."""
        route = cls(connections[target.alias])
        route.caller, route.has_session = None, False
        route.known, route.tenant = target, target.tenant
        return route

    def target(self) -> Target:
        if self.known:
            return self.known
        with self._lock:
            if self._error:
                raise self._error
            if self.known is None:
                try:
                    self.known = self._ask()
                except Exception as error:
                    # What a lost session had chosen is lost too, and a new one is no stand-in.
                    self._error = error if self.has_session else None
                    raise
            return self.known

    def asked(self) -> Self:
        """Ready for another thread, which then has no need of the caller's connection."""
        if self.has_session:
            with suppress(Exception):  # whoever follows the route meets it again
                self.target()
        return self

    def stop_lending(self) -> None:
        """The caller wants its connection back. One that is still being asked is replaced."""
        if self.known or not self.has_session:
            return
        if self._lock.acquire(blocking=False):
            self._error = self._error or TimeoutError()
            self._lock.release()
            return
        self._abandoned = True
        connections[self.alias] = fresh = type(self.caller)(self.settings, self.alias)
        if self.tenant:
            fresh.set_tenant(*self.tenant)

    def _ask(self) -> Target:
        connection = self.caller if self.has_session else connections[self.alias]
        with shared_between_threads(connection):
            try:
                return Target.of(connection)
            except Exception:
                is_open = connection.connection is not None
                if is_open and not connection.in_atomic_block and not connection.is_usable():
                    connection.close()
                raise
            finally:
                if self._abandoned:
                    connection.close()


class Pin(ABC):
    """Entered, it marks the statements inside as ours.

    The session is at the target (`_settled`) from when it was checked until other code has had a
    turn, or until Django replaces it. On release, it is put back as it was found.
    """

    def __init__(self, connection: Any, route: Route) -> None:
        self.connection = connection
        self.route = route
        self._is_callers = route.caller is connection
        self._tenant_found = tenant_of(connection)
        self._depth = 0
        # The driver's connection, to which all that follows applies.
        self._driver = connection.connection if self._is_callers else None
        self._settled = self._proven = self._driver is not None
        self._found: Session | None = None
        self._touched = self._others_ran = False
        self._choose(route.tenant)
        # What Django and the project run while they open a connection is left alone.
        self._opened = connection.connection
        connection_created.connect(self._on_opened)  # the last receiver
        execute_wrappers(connection).append(self)

    def __enter__(self) -> None:
        self._opened = self.connection.connection
        self._choose(self.route.tenant)
        if not self.route.known:
            self.route.target()
            if self._is_callers:  # it has just given the answer
                self._driver = self.connection.connection
                self._settled = self._proven = True
        if self._others_ran:
            self._settled = self._others_ran = False
        self._depth += 1

    def __exit__(self, *_error: object) -> None:
        self._depth -= 1

    def __call__(
        self, execute: Execute, sql: str, params: Any, many: bool, context: dict[str, Any]
    ) -> Any:
        route = self.route
        if self.connection.connection is not self._opened:
            return execute(sql, params, many, context)
        if _pin_of(self.connection) is not self:  # another has taken over for a while
            self._touched = self._others_ran = True
            return execute(sql, params, many, context)
        if not route.known and (self._is_callers or not route.has_session):
            return execute(sql, params, many, context)  # it is where the caller's is
        target = route.target()
        with self.connection.wrap_database_errors:
            if self._driver is not self.connection.connection:
                self._meet(target)
            if self._depth:
                return self._run_ours(target, execute, sql, params, many, context)
            self._before_others(target)
        self._touched = self._others_ran = True
        return execute(sql, params, many, context)

    def release(self) -> None:
        connection, target = self.connection, self.route.known
        execute_wrappers(connection).remove(self)
        connection_created.disconnect(self._on_opened)
        session = target.session if target and self._is_callers else self._found
        if self._touched and session and connection.connection is not None:
            # If this fails, so has the connection or its transaction.
            with suppress(Error), connection.wrap_database_errors:
                self._set(session)
        if self._touched or self._tenant_found != tenant_of(connection):
            self._choose(self._tenant_found, again=True)

    def _on_opened(self, connection: Any, **_kwargs: Any) -> None:
        if connection is self.connection:
            self._opened = connection.connection

    def _choose(self, tenant: tuple[Any, bool] | None, *, again: bool = False) -> None:
        if tenant and (again or tenant != tenant_of(self.connection)):
            self.connection.set_tenant(*tenant)

    def _meet(self, target: Target) -> None:
        self._found = None if self._is_callers else self._read()
        self._driver = self.connection.connection
        self._settled = self._proven = False
        self._touched = self._is_callers or target.tenant is not None

    def _settle(self, target: Target) -> None:
        if not self._settled:
            self._touched = True
            self._set(target.session)
            self._prove(target)
            self._settled = self._proven = True

    def _before_others(self, target: Target) -> None:
        self._settle(target)

    def _run_ours(
        self, target: Target, execute: Execute, sql: str, params: Any, many: bool, context: Any
    ) -> Any:
        self._settle(target)
        return execute(sql, params, many, context)

    def _query(self, sql: str, params: Any = None) -> Any:
        """Past the execute wrappers, of which this is one."""
        with self.connection.connection.cursor() as cursor:
            cursor.execute(sql, params)
            return cursor.fetchone() if cursor.description else None

    @staticmethod
    @abstractmethod
    def changes(connection: Any, target: Target) -> tuple[bool, bool]:
        """Whether the session's place, and its role, differ from those of the settings."""

    @staticmethod
    @abstractmethod
    def server(connection: Any, target: Target) -> Server: ...

    @abstractmethod
    def _read(self) -> Session: ...

    @abstractmethod
    def _set(self, session: Session) -> None:
        """Changes only what differs."""

    @abstractmethod
    def _prove(self, target: Target) -> None:
        """Raises `WrongTargetError` unless the session is there."""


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


def server_of(alias: str) -> Server:
    connection, target = connections[alias], target_of(alias)
    if pin := pin_class(connection):
        with on_target(connection):
            return pin.server(connection, target)
    if connection.vendor == "sqlite":  # its path, but every database in memory has the same
        return Server(alias if connection.is_in_memory_db() else None, target.database)  # type: ignore[attr-defined]
    backend_for(alias).now()  # so that one that is down says so
    address = [connection.settings_dict.get(name) for name in ("HOST", "PORT", "CLIENT")]
    return Server(address, target.database)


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


def pin_class(connection: Any) -> type[Pin] | None:
    backend = backend_class(connection.vendor)
    return backend.pin_class if backend else None


def _pin(connection: Any, route: Route, stack: ExitStack) -> None:
    pin = _pin_of(connection)
    if (kind := pin_class(connection)) and not (pin and pin.route is route):
        stack.callback(kind(connection, route).release)


def _pin_of(connection: Any) -> Pin | None:
    for wrapper in reversed(execute_wrappers(connection)):
        if isinstance(wrapper, Pin):
            return wrapper
    return None


def _unpooled(settings: dict[str, Any]) -> dict[str, Any]:
    if not settings["OPTIONS"].get("pool"):
        return settings
    return {**settings, "OPTIONS": {**settings["OPTIONS"], "pool": False}}
