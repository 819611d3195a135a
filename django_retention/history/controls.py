"""Stop, Pause and Resume. Each reaches the runners of every process and host."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from uuid import UUID

from django.db import Error, router
from django.db.models import QuerySet
from django.utils import timezone

from django_retention.backends import ttl_backends
from django_retention.backends.pinning import target_of
from django_retention.config.policies import Policy
from django_retention.history.changes import changes
from django_retention.history.db import bare, rows, server_seconds
from django_retention.history.places import check_history_covers, home_of, is_about, table_key
from django_retention.models import Outcome, Pause, PruneRun
from django_retention.plan.relations import unit_tables
from django_retention.plan.target import Target

EVERYTHING = "*"


def request_stop(run_id: UUID | None = None, *, by: str = "") -> int:
    """Ask one run, or all, to stop, and end every drain. Returns how many runs were asked."""
    runs = rows(PruneRun)
    live = runs.filter(
        finished_at=None,
        outcome=Outcome.RUNNING,
        stop_requested_at=None,
        alive_until__gte=server_seconds(runs.db),
    )
    chosen = live if run_id is None else live.filter(pk=run_id)
    asked = chosen.update(stop_requested_at=timezone.now(), stop_requested_by=by[:255])
    runs.filter(drain__gt="").update(drain="")
    changes.note()
    return asked


def pause(policy: Policy | None = None, *, by: str = "") -> None:
    """Pause a policy's table in this schema, or everything, until `resume` is called alike."""
    key, place = EVERYTHING, {}
    if policy:
        table = policy.model._meta.db_table
        home = _home_to_pause(policy.alias, table)
        key, place = table_key(home, table), {**home.columns, "table": table}
    _pauses().get_or_create(pk=key, defaults={**place, "paused_by": by[:255]})
    changes.note()
    for backend in ttl_backends([policy.alias] if policy else None):
        backend.remove_ttl_indexes(policy.model._meta.db_table if policy else None)


def resume(policy: Policy | None = None) -> None:
    """Resuming everything leaves the pauses of single tables in place."""
    keys = [EVERYTHING]
    if policy:
        on_it = _naming(policy.alias, policy.model._meta.db_table, read_pauses())
        keys = [each.pk for each in on_it if _applies(each, partial(target_of, policy.alias))]
    _pauses().filter(pk__in=keys).delete()
    changes.note()


def read_pauses(alias: str | None = None) -> dict[str, Pause]:
    """Every pause, in one query. `EVERYTHING` is the key of the general one."""
    return {each.pk: each for each in _pauses(alias)}


def pause_of(
    policy: Policy, pauses: Mapping[str, Pause], target: Target | None = None
) -> Pause | None:
    """What holds a policy up: its table's pause, that of a table in its units, or the general.

    Without a target, a pause in any schema counts.
    """
    if not pauses:
        return None
    tables = [policy.model._meta.db_table, *(table.name for table in unit_tables(policy))]
    return pause_among(policy.alias, tables, pauses, target)


def pause_among(
    alias: str, tables: Iterable[str], pauses: Mapping[str, Pause], target: Target | None
) -> Pause | None:
    for table in tables:
        for each in _naming(alias, table, pauses):
            if target is None or _applies(each, lambda: target):
                return each
    return pauses.get(EVERYTHING)


def _naming(alias: str, table: str, pauses: Mapping[str, Pause]) -> list[Pause]:
    name = bare(table)
    return [each for each in pauses.values() if each.database == alias and bare(each.table) == name]


def _applies(pause: Pause, target: Callable[[], Target]) -> bool:
    if not (pause.database_name or pause.schema):
        return True
    return is_about(pause, home_of(target(), pause.table))


def _home_to_pause(alias: str, table: str) -> Target:
    try:
        target = target_of(alias)
        check_history_covers(target, table)
        return home_of(target, table)
    except Error:  # it must be possible to pause during an outage, so this covers every schema
        return Target(alias=alias, database="")


def _pauses(alias: str | None = None) -> QuerySet[Pause]:
    return rows(Pause, alias or router.db_for_write(PruneRun))
