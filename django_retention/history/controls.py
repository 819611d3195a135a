"""Stop, Pause and Resume. Each reaches the runners of every process and host."""

from collections.abc import Iterable, Mapping
from uuid import UUID

from django.db import router
from django.db.models import QuerySet
from django.utils import timezone

from django_retention.config.policies import Policy
from django_retention.engine.ttl import suspend_ttl
from django_retention.history.changes import changes
from django_retention.history.clock import server_seconds
from django_retention.history.database import rows, table_key
from django_retention.models import Outcome, Pause, PruneRun
from django_retention.plan.graph import Table
from django_retention.plan.relations import build_graph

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
    """Pause a policy's table, or everything, until `resume` is called with the same."""
    place = {"database": policy.alias, "table": policy.model._meta.db_table} if policy else {}
    _pauses().get_or_create(pk=_key(policy), defaults={**place, "paused_by": by[:255]})
    changes.note()
    suspend_ttl(policy)


def resume(policy: Policy | None = None) -> None:
    """Resuming everything leaves the pauses of single tables in place."""
    _pauses().filter(pk=_key(policy)).delete()
    changes.note()


def read_pauses(alias: str | None = None) -> dict[str, Pause]:
    """Every pause, in one query. `EVERYTHING` is the key of the general one."""
    return {each.pk: each for each in _pauses(alias)}


def pause_of(policy: Policy, pauses: Mapping[str, Pause]) -> Pause | None:
    """What holds a policy up: its table's pause, that of a table in its units, or the general."""
    if not pauses:
        return None
    own = pauses.get(_key(policy))
    return own or pause_among(policy.alias, build_graph(policy).tables, pauses)


def pause_among(alias: str, tables: Iterable[Table], pauses: Mapping[str, Pause]) -> Pause | None:
    keys = [*(table_key(alias, table.name) for table in tables), EVERYTHING]
    return next((pauses[key] for key in keys if key in pauses), None)


def _key(policy: Policy | None) -> str:
    return table_key(policy.alias, policy.model._meta.db_table) if policy else EVERYTHING


def _pauses(alias: str | None = None) -> QuerySet[Pause]:
    return rows(Pause, alias or router.db_for_write(PruneRun))
