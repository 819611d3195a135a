"""Finds the rows that only a batch's own units refer to."""

from collections.abc import Callable, Sequence

from django_retention.plan.graph import Edge, Table
from django_retention.rows.store import Key, Row
from django_retention.rows.units import Units

SPARE_READ = 1000
IsGone = Callable[[Table, Key], bool]  # in a dry run, by an earlier batch


def orphans_among(units: Units, edge: Edge, targets: Sequence[Row], is_gone: IsGone) -> list[Row]:
    """`targets` hold `units.columns`. What is read does not grow with how often one is used."""
    for referrer in edge.referrers:
        if targets:
            targets = _unreferred(units, referrer, targets, is_gone)
    return list(targets)


def _unreferred(units: Units, edge: Edge, targets: Sequence[Row], is_gone: IsGone) -> list[Row]:
    store, ours = units.store, units.rows.get(edge.child, {})
    key = store.key(edge.child)

    def outsiders(some: Sequence[Row], limit: int) -> tuple[set[Row], bool]:
        """The references of rows that stay, and whether those are all."""
        rows = store.read(units.references(edge, some), [*key, *edge.columns], limit=limit)
        staying = (
            row
            for row in rows
            if (own := row[: len(key)]) not in ours and not is_gone(edge.child, own)
        )
        return {row[len(key) :] for row in staying}, len(rows) < limit

    used, complete = outsiders(targets, 2 * len(ours) + len(targets) + SPARE_READ)
    references = [units.references(edge, [target]).values for target in targets] if used else []
    free = [t for t, own in zip(targets, references, strict=False) if not used.intersection(own)]
    # The database may find a match that Python does not, as under a case-blind collation.
    if complete and used <= {value for own in references for value in own}:
        return free if used else list(targets)
    confirmed = []
    for target in free if used else targets:
        limit = 16
        while (found := outsiders([target], limit)) == (set(), False):
            limit *= 8
        confirmed += [] if found[0] else [target]
    return confirmed
