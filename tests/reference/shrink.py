"""Makes a world smaller for as long as it goes wrong in the same way."""

from dataclasses import replace

from tests.reference.compare import Disagreement, compare
from tests.reference.reach import cascade_of
from tests.reference.site import Site


def smallest(world, found):
    """Returns the world and its disagreement. No site may be open."""

    def fails(site, smaller):
        nonlocal world, found
        try:
            compare(site, smaller)
        except Disagreement as other:
            if other.kind == found.kind:
                world, found = smaller, other
                return True
        return False

    def with_own_site(smaller):
        with Site(smaller.schema) as site:
            return fails(site, smaller)

    def reduce(candidates, attempt):
        # It carries on from where it succeeded, and starts again only after a whole round.
        position, progress = 0, False
        while position < len(smaller := list(candidates(world))) or progress:
            if position >= len(smaller):
                position, progress = 0, False
            elif attempt(smaller[position]):
                progress = True
            else:
                position += 1

    with Site(world.schema) as site:
        reduce(_with_less_in_it, lambda smaller: fails(site, smaller))
    reduce(_with_a_smaller_schema, with_own_site)
    return world, found


def _without(items, item):
    if isinstance(items, dict):
        return {key: value for key, value in items.items() if key != item}
    return tuple(each for each in items if each is not item)


def _with_less_in_it(world):
    for name in ("arguments", "holds", "protects", "per_call", "standing"):
        for item in getattr(world, name):
            smaller = replace(world, **{name: _without(getattr(world, name), item)})
            policies = smaller.per_call or smaller.standing
            named = {name for each in policies for name in (each.model, each.address)}
            if named and named >= {*smaller.arguments.get("only", ())}:
                yield smaller
    for name in ("per_call", "standing"):
        policies = getattr(world, name)
        for policy in policies:
            for simpler in _simpler(policy):
                if simpler != policy:
                    changed = tuple(simpler if each is policy else each for each in policies)
                    yield replace(world, **{name: changed})
    for row in world.rows:
        yield replace(world, rows=_without_row(world, world.rows, row))
    for row, values in world.rows.items():
        for name in values:
            if name.endswith(("_kind", "_seen", "_days", "_note")) or getattr(
                world.schema.named.get(name), "null", False
            ):
                yield replace(world, rows=world.rows | {row: _without(values, name)})


def _simpler(policy):
    changes = [{"options": {}}, {"keep_last": 0, "per": ()}, {"archive": False}, {"orphans": ()}]
    changes += [{"counted_from": None}, {"epoch": None}, {"cap_per": ()}]
    if not policy.name:
        changes.append({"filter": {}})
    if policy.max_age != "forever":
        changes.append({"max_age": 30, "cap": 0, "cap_per": ()})
    if isinstance(policy.anchor, tuple):
        changes += [{"anchor": each} for each in policy.anchor]
    return [replace(policy, **change) for change in changes]


def _without_row(world, rows, row):
    rows = _without(rows, row)
    for referrer in list(rows):
        for name in [name for name, value in rows.get(referrer, {}).items() if value == row]:
            if referrer in rows and world.schema.named[name].null:
                rows[referrer] = _without(rows[referrer], name)
            else:
                rows = _without_row(world, rows, referrer)
    return rows


def _with_a_smaller_schema(world):
    """Without a reference, a table or a name that nothing mentions."""
    schema = world.schema
    bare = [replace(each, cascade=()) for each in world.standing + world.per_call]
    used = repr([world.rows, world.holds, world.protects, bare])
    smaller = [
        replace(schema, references=_without(schema.references, each))
        for each in schema.references
        if each.name not in used and each.rule != "INHERITS" and each.table != "Link"
    ]
    for each in (*schema.other_names, *schema.tables):
        rest = replace(
            schema,
            tables=_without(schema.tables, each),
            other_names=_without(schema.other_names, each),
            references=tuple(one for one in schema.references if one.table != each.name),
        )
        if repr(each.name) not in used + repr(rest):
            smaller.append(rest)
    for each in smaller:
        yield replace(
            world,
            schema=each,
            standing=tuple(_declared(schema, each, policy) for policy in world.standing),
            per_call=tuple(_declared(schema, each, policy) for policy in world.per_call),
        )


def _declared(old, new, policy):
    was, now = (set(cascade_of(each, policy.model, policy.cascade)) for each in (old, new))
    kept = {*policy.cascade} - (was - now)
    return replace(policy, cascade=tuple(sorted(kept & new.named.keys())))
