"""A generated world again, with lists of rules and all that a rule can say."""

from dataclasses import replace

from tests.reference.generate import AGES, RULES, STABLE_RULES, Configuration, Dice
from tests.reference.world import DaysFrom, Match, Policy

CALENDAR_AGES = ["1mo", "3mo", "12mo", "13mo"]


def elaborate(world, seed, features):
    dice = Dice(f"rules {seed}")
    rows = {row: values | _more_values(dice, row, values) for row, values in world.rows.items()}
    return _Rules(dice, features, replace(world, rows=rows)).world()


def _more_values(dice, row, values):
    prefix = row[0].lower()
    if f"{prefix}_at" not in values:
        return {}
    return {
        f"{prefix}_seen": dice.choice([None] * 6 + AGES),
        f"{prefix}_days": dice.choice([None, 0, 7, 45, 60, 60, 365]),
        f"{prefix}_note": dice.choice([None, "one", "two", "two"]),
    }


class _Rules(Configuration):
    def world(self):
        world, dice = self.bare, self.dice
        self.new_value = dice.choice([None, "gone", "gone-{pk}"])  # two for one field are refused
        called = {self.schema.table_of(each.model) for each in world.per_call}
        standing = tuple(
            rule
            for policy in world.standing
            # Which of a list's options a per-call policy inherits is the business of other tests.
            for rule in (
                [self.rule(policy)]
                if self.schema.table_of(policy.model) in called
                else self.rules(policy)
            )
        )
        # Without an age of its own, a per-call policy would inherit one.
        per_call = [replace(r, max_age=r.max_age or 365) for r in map(self.rule, world.per_call)]
        world = replace(world, standing=standing, per_call=tuple(per_call))
        if "only" in world.arguments and dice.chance(0.5):
            only = [each.address for each in dice.some(world.running, [1, 2])]
            world = replace(world, arguments=world.arguments | {"only": only})
        if dice.chance(0.3):
            world = replace(world, holds=(*world.holds, self.hold_on_a_note()))
        return world

    def rules(self, policy):
        dice, rules = self.dice, [policy]
        if dice.chance(0.45):
            kind = self.field(policy.model, "kind")
            first = dice.choice([{kind: "x"}, {"not": {kind: "x"}}, self.condition(policy.model)])
            filters = [first, *dice.some([{f"{kind[:-5]}_days": 60}], [0, 1])]
            filters += dice.some([{}], [0, 1, 1])
            rules = [
                replace(self.policy(policy.model), cascade=policy.cascade, archive=policy.archive)
                for _ in filters
            ]
            rules = [replace(rule, filter=each) for rule, each in zip(rules, filters, strict=True)]
        rules = [
            Policy(each.model, "forever", each.anchor, each.filter)
            if dice.chance(0.12)
            else self.rule(each)
            for each in rules
        ]
        if dice.chance(0.35):
            rules.insert(dice.randint(0, len(rules)), self.anonymizing(policy.model))
            rules = [rule for rule in rules if rule.anonymize or dice.chance(0.8)]
        if len(rules) == 1 and dice.chance(0.7):
            return rules
        return [replace(rule, name=f"r{number}") for number, rule in enumerate(rules, 1)]

    def anonymizing(self, model):
        rule = replace(self.policy(model), cascade=(), keep_last=0, per=())
        return replace(self.aged(rule), anonymize={self.field(model, "note"): self.new_value})

    def rule(self, policy):
        dice = self.dice
        if dice.chance(0.25):
            per = tuple(
                dice.some([policy.anchor.replace("_at", "_kind")], [0, self.features.transactions])
            )
            max_age = dice.choice([None, policy.max_age, 365])
            policy = replace(policy, max_age=max_age, cap=dice.randint(1, 3), cap_per=per)
        else:
            policy = self.aged(policy)
        return self.with_orphans(policy) if self.features.joins and dice.chance(0.5) else policy

    def aged(self, policy):
        dice, model = self.dice, policy.model
        if dice.chance(0.25):
            policy = replace(policy, max_age=dice.choice(CALENDAR_AGES))
        elif dice.chance(0.25):
            days = DaysFrom(dice.choice(self.paths(model, "days")), 7, dice.choice([None, 30]))
            policy = replace(policy, max_age=days)
        if not isinstance(policy.max_age, DaysFrom) and dice.chance(0.25):
            policy = replace(policy, counted_from=dice.choice(["month_end", "year_end", "03-31"]))
        if not policy.keep_last and dice.chance(0.4):
            paths = [*self.paths(model, "at"), self.field(model, "seen"), *self.to_many(model)]
            anchors = dice.some(paths, [1, 2, 2])
            return replace(policy, anchor=tuple(anchors) if anchors[1:] else anchors[0])
        return replace(policy, epoch=dice.choice(["us", "ns"])) if dice.chance(0.1) else policy

    def paths(self, model, suffix):
        references = self.references(self.readable(model), STABLE_RULES) * self.features.joins
        across = [f"{each.name}__{self.field(each.to, suffix)}" for each in references]
        return [self.field(model, suffix), *across]

    def to_many(self, model):
        return [
            f"{each.name}_set__{self.field(each.table, 'at')}"
            for each in self.references(self.tables, set(RULES)) * 2 * self.features.joins
            if each.to in self.readable(model)
        ]

    def with_orphans(self, policy):
        """Only targets that have no family, and are outside the policy's own."""
        own = self.schema.lineage(policy.model)
        parents = {table.parent for table in self.schema.tables}
        ends = [(each.name, each.to) for each in self.references(own, set(RULES))]
        if "Link" in self.schema.named and self.schema.named["link_from"].to in own:
            ends.append(("links", self.schema.named["link_to"].to))
        names = [
            name
            for name, to in ends
            if (target := self.schema.lineage(to))[1:] == []
            and target[0] not in {*own, *parents, *policy.cascade}
        ]
        return replace(policy, orphans=tuple(self.dice.some(names, [1, 1, 2])))

    def hold_on_a_note(self):
        model = self.dice.choice(self.tables)
        return Match(model, {self.dice.choice(self.paths(model, "note")): "one"})
