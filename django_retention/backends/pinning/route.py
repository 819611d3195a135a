"""Where one of the caller's connections is."""

from contextlib import suppress
from threading import Lock
from typing import Any, Self

from django.db import connections

from django_retention.plan.target import Target, tenant_of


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
        connection.inc_thread_sharing()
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
            connection.dec_thread_sharing()
