"""Prunes a world until nothing more goes, and compares each call with the rules."""

from collections import Counter
from dataclasses import replace

from django.core.exceptions import ImproperlyConfigured

from django_retention import PruneError
from tests.reference.reach import DEPENDS, narrows, refusal
from tests.reference.rules import State

# Workers can be in each other's way, so a call may delete nothing and yet not be done.
SPARE_CALLS = 5


class Disagreement(Exception):  # noqa: N818
    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


def expect(holds, kind, detail):
    if not holds:
        raise Disagreement(kind, detail)


def compare(site, world):
    """Raises Disagreement, or returns the rows that are left."""
    site.fill(world.rows)
    with site.configured(world) as holds:
        world = replace(world, holds=holds)
        state = State(world, world.rows)
        foretold, failure = _call(site, world, dry_run=True)
        expect(site.read(state.rows) == state.rows, "The dry run wrote", foretold)
        for _ in range(len(world.rows) + SPARE_CALLS):
            results, failure = _call(site, world)
            before, state = state, State(world, site.read(state.rows))
            _check_rows(before, state)
            _check_archive(site, before, state)
            if _check_refusal(world, results, failure):
                return state.rows
            _check_counts(site, before, state, results)
            if foretold and not world.arguments.keys() & {"max_rows", "max_batches", "workers"}:
                told, did = _deleted(foretold), _deleted(results)
                expect(told == did, "The dry run is wrong", f"{dict(told)} != {dict(did)}")
            foretold = None
            if state.rows == before.rows and all(each.done for each in results):
                _check_finished(site, state, results)
                return state.rows
    raise Disagreement("It never finishes", results)


def _call(site, world, **arguments):
    try:
        return site.prune(world, **arguments), None
    except ImproperlyConfigured as error:
        return [], error
    except PruneError as error:
        return error.results, error


def _check_rows(before, after):
    """Whole units went, each of which was free to go, and nothing else changed."""
    gone = before.rows.keys() - after.rows.keys()
    allowed = before.pruned(within=gone)
    if lost := gone & allowed.rows.keys():
        causes = [
            f"The policy of {policy.model} may not take {sorted(unit, key=str)}: {keeper}"
            for _row, policy, unit, keeper in allowed.due()
            if unit <= gone
        ] or ["They are no whole unit of an expired row."]
        detail = "\n  ".join([str(sorted(lost, key=str)), *causes])
        raise Disagreement("Rows were lost", detail)
    for row, values in allowed.rows.items():
        expect(after.rows[row] == values, "A row is wrong", f"{row}: {after.rows[row]} != {values}")


def _check_archive(site, before, after):
    world, archived = before.world, set(site.archived())
    for policy in world.running:
        if not policy.archive:
            continue
        lost = set(before.governed(policy)) - after.rows.keys() - archived
        for other in world.running:
            if narrows(world.schema, other, policy) and not other.archive:
                lost -= {(policy.model, key) for _, key in before.governed(other)}
        expect(not lost, "Rows went unarchived", f"{sorted(lost)}, of {policy.model}")


def _check_refusal(world, results, failure):
    """A policy that does not run may be refused too, since all settings are read together."""
    for policy in world.running:
        if (cause := refusal(world, policy)) not in {None, DEPENDS}:
            ran = not failure or any(each.key == policy.model and each.done for each in results)
            expect(not ran, "It was not refused", f"{policy.model}: {cause}")
    faulty = any(refusal(world, policy) for policy in world.standing + world.per_call)
    expect(faulty or not failure, "It failed", failure)
    return failure is not None


def _deleted(results):
    return Counter(each.table for each in results for _ in range(each.deleted))


def _check_counts(site, before, after, results):
    world, counted = before.world, _deleted(results)
    gone = Counter(site.table_name(table) for table, _ in before.rows.keys() - after.rows.keys())
    expect(counted == gone, "`deleted` is wrong", f"{dict(counted)} != {dict(gone)}")
    for policy in world.running:
        result, left = _own(site, policy, results), after.expired(policy)
        expect(not result.done or result.skipped >= len(left), "`done` hides rows", (left, result))
        alone = not {*policy.cascade} & {t.name for t in _family(world.schema, policy.model)}
        if alone and (most := world.arguments.get("max_rows")):
            expect(result.deleted <= most, "`max_rows` was exceeded", result)


def _family(schema, model):
    root = schema.lineage(model)[-1]
    return [table for table in schema.tables if schema.lineage(table.name)[-1] == root]


def _check_finished(site, state, results):
    free = [f"{row} under {policy.model}" for row, policy, _, keeper in state.due() if not keeper]
    expect(not free, "Rows were left", free)
    foretold, _ = _call(site, state.world, dry_run=True)
    for policy in state.world.running:
        for kind, each in [("`skipped` is wrong", results), ("The dry run is wrong", foretold)]:
            result, left = _own(site, policy, each), state.expired(policy)
            expect((result.deleted, result.skipped) == (0, len(left)), kind, (left, result))


def _own(site, policy, results):
    own = policy.model, site.table_name(policy.model)
    return next(each for each in results if (each.key, each.table) == own)
