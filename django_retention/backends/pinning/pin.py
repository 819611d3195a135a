"""Holds one connection to a route."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.db import Error
from django.db.backends.signals import connection_created

from django_retention.backends.pinning.route import Route
from django_retention.plan.target import Session, Target, tenant_of

Execute = Callable[[str, Any, bool, dict[str, Any]], Any]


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
        connection.execute_wrappers.append(self)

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
        connection.execute_wrappers.remove(self)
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

    @abstractmethod
    def _read(self) -> Session: ...

    @abstractmethod
    def _set(self, session: Session) -> None:
        """Changes only what differs."""

    @abstractmethod
    def _prove(self, target: Target) -> None:
        """Raises `WrongTargetError` unless the session is there."""
