"""Which rows may go, in plain Python. It imports nothing from the package or from Django."""

from tests.reference.reach import CASCADES, narrows, tied


class State:
    """The rows of a world at one moment."""

    def __init__(self, world, rows):
        self.world, self.schema, self.rows = world, world.schema, rows
        self.referrers = {row: [] for row in rows}
        for row, values in rows.items():
            for name, target in values.items():
                if target in rows:
                    reference = self.schema.named[name]
                    related = target[0] in self.schema.targets(reference)
                    self.referrers[target].append((reference.rule if related else "TIED", row))
        matches = [row for hold in world.holds for row in self.select(hold.model, hold.lookups)]
        # Once any policy names a model with a generic key, its rows belong to what they point at.
        named = {table for each in world.standing + world.per_call for table in each.cascade}
        generic = any(each.table in named for each in self.schema.generic_keys)
        self.held = self.unit(matches, self.schema.named if generic else (), siblings=True)

    def value(self, row, path):
        """The value at the end of a path of fields, inherited ones included."""
        if not path:
            return row
        if row not in self.rows:
            return None
        halves = [self.rows[table, row[1]] for table in self.schema.lineage(row[0])]
        values = {"pk": row[1]} | {name: each for half in halves for name, each in half.items()}
        return self.value(values.get(path[0]), path[1:])

    def passes(self, row, lookups):
        def test(lookup, wanted):
            if lookup == "not":
                return not self.passes(row, wanted)
            *path, last = lookup.split("__")
            if last == "isnull":
                return (self.value(row, path) is None) == wanted
            if last == "in":
                return self.value(row, path) in wanted
            return self.value(row, [*path, last]) == wanted

        return all(test(*each) for each in lookups.items())

    def select(self, model, lookups):
        table = self.schema.table_of(model)
        highest = getattr(self.schema.named[model], "highest_key", None)
        shown = [row for row in self.rows if row[0] == table and not (highest and row[1] > highest)]
        return [row for row in shown if self.passes(row, lookups)]

    def governed(self, policy):
        return self.select(policy.model, policy.filter)

    def ages(self, policy):
        """NULL and placeholders are no ages."""
        ages = {row: self.value(row, [policy.anchor]) for row in self.governed(policy)}
        return {row: age for row, age in ages.items() if isinstance(age, int)}

    def expired(self, policy):
        return [row for row, age in self.ages(policy).items() if age > policy.max_age]

    def newest(self, policy):
        ages, groups = self.ages(policy), {}
        for row in sorted(ages, key=lambda row: (ages[row], -row[1])):
            groups.setdefault(tuple(self.value(row, [f]) for f in policy.per), []).append(row)
        return {row for group in groups.values() for row in group[: policy.keep_last]}

    def unit(self, rows, ties, *, siblings=False):
        """These rows, all that cascades from them, and the other halves of their inheritance."""
        found, pending = set(), [(row, True) for row in rows]
        while pending:
            row, subclasses = step = pending.pop()
            if step not in found:
                found.add(step)
                rules = CASCADES if subclasses else CASCADES - {"INHERITS"}
                rules = rules | {"TIED"} if row[0] in ties else rules
                pending += [(child, True) for rule, child in self.referrers[row] if rule in rules]
                pending += [
                    ((table, row[1]), siblings) for table in self.schema.lineage(row[0])[1:]
                ]
        return {row for row, _ in found}

    def read_by_holds(self):
        for hold in self.world.holds:
            for row in self.select(hold.model, hold.lookups):
                for path in (lookup.split("__") for lookup in hold.lookups):
                    yield from (self.value(row, path[:n]) for n in range(1, len(path) + 1))

    def not_yet(self, other, policy):
        """The rows that `other` keeps from `policy`."""
        young = set(self.governed(other)) - set(self.expired(other))
        if narrows(self.schema, policy, other):
            young -= {(other.model, key) for _, key in self.governed(policy)}
        return young | self.newest(other)

    def keeper(self, policy, unit):
        """What keeps this unit from `policy`, or None."""
        for row in unit:
            for rule, referrer in self.referrers[row]:
                outside = referrer not in unit
                if rule == "PROTECT" or (rule in {"RESTRICT", "INHERITS"} and outside):
                    return f"{rule} from {referrer}"
                if rule == "SET_NULL" and referrer in self.held:
                    return f"the held row {referrer}, which would change"
        keepers = [("a hold", self.held), ("a hold's match", self.read_by_holds())]
        keepers += [(each, self.select(each.model, each.lookups)) for each in self.world.protects]
        keepers += [(other, self.not_yet(other, policy)) for other in self.world.beside(policy)]
        keepers += [("its own keep_last", self.newest(policy))]
        for keeper, rows in keepers:
            if kept := unit.intersection(rows):
                return f"{keeper} keeps {min(kept)}"
        return None

    def due(self):
        """Each expired row of the call, with its policy, its unit and what keeps that."""
        for policy in self.world.running:
            for row in self.expired(policy):
                unit = self.unit([row], tied(self.schema, policy))
                yield row, policy, unit, self.keeper(policy, unit)

    def without(self, unit):
        def left(name, value):
            return None if value in unit and self.schema.named[name].rule == "SET_NULL" else value

        rows = {row: values for row, values in self.rows.items() if row not in unit}
        rows = {row: {k: left(k, v) for k, v in values.items()} for row, values in rows.items()}
        return State(self.world, rows)

    def pruned(self, within=None):
        """What is left once every unit that may go has gone, or only those `within` some rows."""
        for _row, _policy, unit, keeper in self.due():
            if not keeper and (within is None or unit <= within):
                return self.without(unit).pruned(within)
        return self
