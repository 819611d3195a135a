"""`prune()`, and the one way in that the command, the task and the admin share with it."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from datetime import timedelta
from threading import Event, Lock
from typing import Any, Unpack

from asgiref.sync import sync_to_async
from django.apps import apps
from django.db import connections, router
from django.utils.translation import gettext as _

from django_retention.backends.choices import the_chosen
from django_retention.backends.pinning import Route, own_connections, pinned
from django_retention.batch_hooks import hooks_for
from django_retention.checks import check_history_engine
from django_retention.config.errors import Code, ConfigError, ConfigErrors
from django_retention.config.options import Options
from django_retention.config.policies import Policy
from django_retention.config.settings import (
    policies_in_force,
    read_options,
    select_policies,
)
from django_retention.config.types import CallOptions, Retention
from django_retention.engine.hooks import Gate, Observer, SignalObserver
from django_retention.engine.run import Run
from django_retention.engine.scheduler import carry_out
from django_retention.engine.ttl import TtlReconciler
from django_retention.engine.waiting import Cancel
from django_retention.history import Origin
from django_retention.plan.schedule import Schedule
from django_retention.results import PruneResult

_borrowing = Lock()  # of a connection of the event loop's thread, which several tasks may want


class PruneArguments(CallOptions, total=False):
    cancel: Event | None
    retention: Retention | None
    dry_run: bool


def prune(
    only: Sequence[str] | None = None, **arguments: Unpack[PruneArguments]
) -> list[PruneResult]:
    """Delete expired rows in batches, and return a result for each table. See docs/api.md."""
    run = execute({"only": only, **arguments})
    run.raise_if_failed()
    return run.results()


async def aprune(
    only: Sequence[str] | None = None, **arguments: Unpack[PruneArguments]
) -> list[PruneResult]:
    """`prune()` on a thread of its own. Cancelling the task stops it after the current batch."""
    errors = ConfigErrors()
    cancel = arguments["cancel"] = _read_cancel(errors, arguments.get("cancel"))
    errors.raise_if_any()
    # Only Django's shared thread can see the caller's transaction, to join a test's or refuse.
    shared, routes = await sync_to_async(_survey)(_connections_of_this_thread())

    def call() -> list[PruneResult]:
        with nullcontext() if shared else own_connections(routes):
            run = execute({"only": only, **arguments}, routes=routes)
        run.raise_if_failed()
        return run.results()

    running = asyncio.ensure_future(sync_to_async(call, thread_sensitive=shared)())
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        cancel.set()
        await asyncio.gather(running, return_exceptions=True)
        raise


def execute(
    arguments: Mapping[str, Any],
    observers: Sequence[Observer] = (),
    *,
    indexes_only: bool = False,
    origin: Origin | None = None,
    routes: Sequence[Route] = (),
) -> Run:
    """Make a call with `prune()`'s arguments. A table's failure is in the run, not raised.

    It works where this thread's connections are, unless `routes` lead elsewhere.
    """
    # These import models, and `prune` may be imported before the apps are loaded.
    from django_retention.history.places import SharedTables
    from django_retention.history.recorder import Recorder, cleaning_up
    from django_retention.holds.gate import Holds

    bounds = dict(arguments)
    only, retention, cancel = (bounds.pop(name, None) for name in ("only", "retention", "cancel"))
    errors = ConfigErrors()
    standing, called = policies_in_force(errors, retention)
    policies = select_policies(called, only, errors)
    options = read_options(errors, bounds)
    check_history_engine(errors)
    holds, recorder = Holds(), Recorder(origin or Origin(), indexes_only=indexes_only)
    hooks: list[Gate | Observer] = [TtlReconciler(standing=retention is None), SharedTables()]
    hooks += [holds] if options.dry_run else [recorder, holds]
    hooks += [] if options.dry_run or indexes_only else [SignalObserver()]
    run = Run(
        options=options,
        cancel=_read_cancel(errors, cancel),
        schedule=Schedule([*standing, *called]),
        holds=holds.guards,
        batch_hooks=hooks_for,
        gates=[hook for hook in hooks if isinstance(hook, Gate)],
        observers=[*(hook for hook in hooks if isinstance(hook, Observer)), *observers],
        aliases=aliases_of(policies),
    )
    others = {*run.aliases} - {route.alias for route in routes}
    with pinned([*routes, *(Route(connections[alias]) for alias in others)]):
        carry_out(run, policies, errors, indexes_only=indexes_only)
        if recorder.old_history:
            cleanup = Run(
                options=Options(max_duration=timedelta(seconds=1)),
                cancel=run.cancel,
                schedule=run.schedule,
                holds=Holds(remembers=False).guards,
                batch_hooks=hooks_for,
            )
            with cleaning_up():
                carry_out(cleanup, recorder.old_history, ConfigErrors())
                cleanup.raise_if_failed()
    return run


def aliases_of(policies: Sequence[Policy]) -> set[str]:
    """Those that a call uses: the policies' and the history's."""
    models = apps.get_app_config("django_retention").get_models()
    aliases = {*(policy.alias for policy in policies), *map(router.db_for_write, models)}
    return aliases & set(connections)


def _read_cancel(errors: ConfigErrors, cancel: Any) -> Cancel:
    if cancel is not None and not hasattr(cancel, "is_set"):
        errors.add(
            "cancel", ConfigError(Code.VALUE, _("Not an event."), _("Pass a threading.Event."))
        )
    return Cancel(cancel)


def _connections_of_this_thread() -> list[Any]:
    """Django gives a thread one set inside its event loop, and another outside it."""
    inside, loop = connections.all(initialized_only=True), asyncio.get_running_loop()
    asyncio._set_running_loop(None)
    try:
        return [*inside, *connections.all(initialized_only=True)]
    finally:
        asyncio._set_running_loop(loop)


def _survey(callers: list[Any]) -> tuple[bool, list[Route]]:
    """On the thread of the async ORM: whether it is in a transaction, and where the caller is."""
    shared = connections.all(initialized_only=True)
    with _borrowing:
        routes = the_chosen([*shared, *callers])
    return any(each.in_atomic_block for each in shared), routes
