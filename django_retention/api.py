"""`prune()`, and the one way in that the command, the task and the admin share with it."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from datetime import timedelta
from threading import Event, Lock
from typing import Any, TypedDict, Unpack

from asgiref.sync import sync_to_async
from django.apps import apps
from django.db import connections, router
from django.utils.translation import gettext as _

from django_retention.backends.choices import the_chosen
from django_retention.backends.pinning import Route, own_connections, pinned
from django_retention.checks import check_history_engine
from django_retention.config.faults import Code, Faults, Refusal
from django_retention.config.options import Options
from django_retention.config.policies import Policy
from django_retention.config.settings import (
    policies_in_force,
    read_options,
    select_policies,
)
from django_retention.config.types import Duration, Retention
from django_retention.engine.announcer import Announcer
from django_retention.engine.cancel import Cancel
from django_retention.engine.run import Run, Watcher
from django_retention.engine.runner import index_tables, prune_tables
from django_retention.engine.ttl import TtlWarden
from django_retention.history import Origin
from django_retention.keepers import attach_keepers
from django_retention.plan.schedule import Schedule
from django_retention.results import PruneResult

_borrowing = Lock()  # of a connection of the event loop's thread, which several tasks may want


class PruneArguments(TypedDict, total=False):
    max_rows: int | None
    max_batches: int | None
    max_duration: Duration | None
    pause_ms: int | None
    workers: int | None
    max_rows_per_second: int | None
    window: str | None
    max_replica_lag: Duration | None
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
    faults = Faults()
    cancel = arguments["cancel"] = _read_cancel(faults, arguments.get("cancel"))
    faults.raise_if_any()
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
    watchers: Sequence[Watcher] = (),
    *,
    indexes_only: bool = False,
    origin: Origin | None = None,
    routes: Sequence[Route] = (),
) -> Run:
    """Make a call with `prune()`'s arguments. A table's failure is in the run, not raised.

    It works where this thread's connections are, unless `routes` lead elsewhere.
    """
    bounds = dict(arguments)
    only, retention, cancel = (bounds.pop(name, None) for name in ("only", "retention", "cancel"))
    faults = Faults()
    standing, called = policies_in_force(faults, retention)
    policies = select_policies(called, only, faults)
    options = read_options(faults, bounds)
    check_history_engine(faults)
    ours = _watchers(
        options, origin or Origin(), standing=retention is None, indexes_only=indexes_only
    )
    run = Run(
        options=options,
        schedule=Schedule([*standing, *called]),
        cancel=_read_cancel(faults, cancel),
        watchers=[*ours, *watchers],
        attach_keepers=attach_keepers,
        aliases=aliases_of(policies),
    )
    others = {*run.aliases} - {route.alias for route in routes}
    with pinned([*routes, *(Route(connections[alias]) for alias in others)]):
        (index_tables if indexes_only else prune_tables)(run, policies, faults)
        _prune_old_history(run)
    return run


def _prune_old_history(run: Run) -> None:
    from django_retention.history.holds import Holds
    from django_retention.history.recorder import Recorder, cleaning_up

    for recorder in run.watchers:
        if isinstance(recorder, Recorder) and recorder.old_history:
            bounds = Options(max_duration=timedelta(seconds=1))
            own = Run(options=bounds, cancel=run.cancel, watchers=[Holds(remembers=False)])
            with cleaning_up():
                prune_tables(own, recorder.old_history, Faults())
                own.raise_if_failed()


def aliases_of(policies: Sequence[Policy]) -> set[str]:
    """Those that a call uses: the policies' and the history's."""
    models = apps.get_app_config("django_retention").get_models()
    aliases = {*(policy.alias for policy in policies), *map(router.db_for_write, models)}
    return aliases & set(connections)


def _read_cancel(faults: Faults, cancel: Any) -> Cancel:
    if cancel is not None and not hasattr(cancel, "is_set"):
        faults.add("cancel", Refusal(Code.VALUE, _("Not an event."), _("Pass a threading.Event.")))
    return Cancel(cancel)


def _watchers(
    options: Options, origin: Origin, *, standing: bool, indexes_only: bool
) -> list[Watcher]:
    # These import models, and `prune` may be imported before the apps are loaded.
    from django_retention.history.holds import Holds
    from django_retention.history.places import SharedTables
    from django_retention.history.recorder import Recorder

    warden = TtlWarden(standing=standing)
    if options.dry_run:
        return [warden, SharedTables(), Holds()]
    watchers = [warden, SharedTables(), Recorder(origin, indexes_only=indexes_only), Holds()]
    return watchers if indexes_only else [*watchers, Announcer()]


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
