"""Random worlds. They are tiny and crowded, so that features meet in most of them."""

from dataclasses import dataclass, replace
from random import Random

from tests.reference.reach import cascade_of
from tests.reference.rules import State
from tests.reference.world import (
    PLACEHOLDERS,
    Match,
    OtherName,
    Policy,
    Reference,
    Schema,
    Table,
    World,
)

# Tables are slow to create, so seeds that differ only in their last digit share a schema.
WORLDS_IN_A_SCHEMA = 10
RULES = ["CASCADE"] * 7 + ["SET_NULL"] * 4 + ["PROTECT", "RESTRICT", "RESTRICT", "DO_NOTHING"]
# A filter or group on a reference that a prune changes would make the outcome depend on order.
STABLE_RULES = {"CASCADE", "PROTECT", "RESTRICT"}
AGES = [1, 45, 45, 90, 90, 91, 400, 400, 401]
KINDS = ["x", "x", "y", None]


@dataclass(frozen=True)
class Features:
    joins: bool = True
    transactions: bool = True
    partitions: bool = False

    @classmethod
    def of(cls, server):
        return cls(
            joins=server.vendor != "mongodb",
            transactions=server.kind != "mongodb-standalone",
            partitions=server.vendor == "postgresql",
        )


class Dice(Random):
    def chance(self, probability):
        return self.random() < probability

    def some(self, items, counts):
        return self.sample(items, min(len(items), self.choice(counts)))


def world_of(seed, features):
    schema = _schema(Dice(f"schema {seed // WORLDS_IN_A_SCHEMA}"), features)
    dice = Dice(seed)
    return Configuration(dice, features, World(schema, _rows(dice, schema))).world()


def _schema(dice, features):
    tables = [
        Table(name, default_age=dice.choice([None, None, 5000, -5000]))
        for name in "ABCD"[: dice.randint(2, 4)]
    ]
    roots, references = [table.name for table in tables], []
    for name in "STU"[: dice.choice([0, 0, 1, 2, 2, 3])]:
        parent = dice.choice([tables[-1].parent or "A", "A", dice.choice(tables).name])
        tables.append(Table(name, parent))
        references.append(Reference(name, f"{name.lower()}_ptr", "INHERITS", parent, null=False))
    names = [table.name for table in tables]
    others = [OtherName(f"{name}Proxy", "proxy", name) for name in dice.some(names, [0, 1, 1])]

    def refer(table, to, rule):
        null = rule == "SET_NULL" or names.index(to) >= names.index(table) or dice.chance(0.6)
        to = dice.choice([to, *(each.name for each in others if each.table == to)])
        name = f"{table}_{to}{len(references)}".lower()
        references.append(Reference(table, name, rule, to, null or to not in roots))

    for position, name in enumerate(roots[1:], 1):
        refer(name, dice.choice(roots[:position]), dice.choice(["CASCADE", dice.choice(RULES)]))
    for _ in range(dice.randint(1, 4)):
        refer(dice.choice(names), dice.choice(names), dice.choice(RULES))
    if dice.chance(0.5):
        owner, other = dice.choice(names), dice.choice(names)
        tables.append(Table("Link", link=True))
        references.append(Reference("Link", "link_from", "CASCADE", owner, null=False))
        references.append(Reference("Link", "link_to", "CASCADE", other, null=False))
    if dice.chance(0.4):
        owners = tuple(dice.some(roots, [1, 1, 2]))
        references.append(Reference(dice.choice(roots), "subject", "GENERIC", owners=owners))
    if dice.chance(0.05):
        tables.append(Table("Far", alias="other"))
        references.append(Reference("Far", "far_to", "PROTECT", dice.choice(names)))
    if dice.chance(0.5):
        kind = dice.choice(["twin", "view", "partition" if features.partitions else "view"])
        table = dice.choice(roots)
        others.append(OtherName(table + kind.title(), kind, table, None if kind == "twin" else 3))
    shards = ("default", "other") if dice.chance(0.25) and tables[-1].name != "Far" else ()
    return Schema(tuple(tables), tuple(references), tuple(others), shards)


def _rows(dice, schema):
    rows = {}

    def of(table):
        return [row for row in rows if row[0] == table]

    for table in (each for each in schema.tables if not each.link):
        keys = range(1, dice.randint(3, 7))
        if table.parent:
            # Now and then two sibling subclasses share one row of their parent.
            siblings = [each.name for each in schema.tables if each.parent == table.parent]
            taken = {key for name in siblings for _, key in of(name) if dice.chance(0.7)}
            keys = [key for _, key in of(table.parent) if key not in taken and dice.chance(0.6)]
        odd = [
            None,
            None,
            *(each for each in PLACEHOLDERS if table.default_age or each != "default"),
        ]
        for key in keys:
            age, prefix = dice.choice(odd if dice.chance(0.12) else AGES), table.name.lower()
            rows[table.name, key] = {f"{prefix}_at": age, f"{prefix}_kind": dice.choice(KINDS)}
    for reference in schema.references:
        density = dice.choice([0.2, 0.5, 0.9])
        targets = of(schema.table_of(reference.to)) if reference.to else _subjects(schema, rows)
        for row in of(reference.table):
            if reference.rule == "INHERITS":
                rows[row][reference.name] = (reference.to, row[1])
            elif targets and (not reference.null or dice.chance(density)):
                rows[row][reference.name] = dice.choice(targets)
    if "Link" in schema.named:
        ends = [of(schema.named[name].to) for name in ("link_from", "link_to")]
        for one, other in dice.some([(a, b) for a in ends[0] for b in ends[1]], [2, 3, 5]):
            rows["Link", (one[1], other[1])] = {"link_from": one, "link_to": other}
    return rows


def _subjects(schema, rows):
    """Not the parent half of a subclass's row: Django's own delete() can leave such keys behind."""
    halves = {(table, key) for name, key in rows for table in schema.lineage(name)[1:]}
    return [row for row in rows if row not in halves and row[0] != "Far"]


class Configuration:
    def __init__(self, dice, features, world):
        self.dice, self.features, self.bare, self.schema = dice, features, world, world.schema
        self.state = State(world, world.rows)
        self.tables = [t.name for t in self.schema.tables if not t.link and t.alias == "default"]
        proxies = [each.name for each in self.schema.other_names if each.kind == "proxy"]
        self.models = self.tables + proxies

    def world(self):
        dice = self.dice
        standing = [self.policy(model) for model in dice.some(self.models, [1, 2, 2, 3, 3, 4])]
        per_call = self.per_call() if dice.chance(0.2) else []
        if self.features.transactions and dice.chance(0.2):
            standing, per_call = self.archiving(standing, per_call)
        held = self.tables + [each.name for each in self.schema.other_names] * 2
        held += [each.table for each in self.references(self.tables, {"SET_NULL"})] * 2
        return replace(
            self.bare,
            standing=tuple(standing),
            per_call=tuple(per_call),
            protects=tuple(
                Match(model, self.condition(model))
                for model in dice.some(self.tables, [0, 0, 0, 1])
            ),
            holds=tuple(self.hold(model) for model in dice.some(held, [0, 0, 1, 1, 2])),
            arguments=self.arguments(per_call or standing),
        )

    def readable(self, model):
        """The tables whose fields a condition on the model can use."""
        return self.schema.lineage(model)[: None if self.features.joins else 1]

    def field(self, model, suffix):
        return f"{self.dice.choice(self.readable(model)).lower()}_{suffix}"

    def references(self, tables, rules):
        return [r for r in self.schema.references if r.table in tables and r.rule in rules]

    def condition(self, model):
        dice, kind = self.dice, self.field(model, "kind")
        choices = [{kind: "x"}, {kind: "y"}, {f"{kind}__in": ["x", "y"]}, {f"{kind}__isnull": True}]
        for each in self.references(self.readable(model), STABLE_RULES):
            choices.append({f"{each.name}__isnull": dice.chance(0.5)})
            if self.features.joins:
                choices.append({f"{each.name}__{self.field(each.to, 'kind')}": "x"})
        return {"not": dice.choice(choices)} if dice.chance(0.2) else dice.choice(choices)

    def policy(self, model):
        dice, anchor = self.dice, self.field(model, "at")
        generic = [each.table for each in self.schema.generic_keys]
        cascade = cascade_of(self.schema, model, generic if dice.chance(0.5) else ())
        if dice.chance(0.03):  # one entry too many or too few
            cascade = tuple(sorted({*cascade} ^ {dice.choice(self.tables)}))
        policy = Policy(
            model,
            max_age=dice.choice([30, 30, 30, 60, 365]),
            anchor=anchor,
            filter=self.condition(model) if dice.chance(0.35) else {},
            cascade=cascade,
            options={
                "batch_size": dice.choice([1, 2, 3, 1000, 1000, "auto"]),
                "create_index": dice.chance(0.1),
            },
        )
        if dice.chance(0.3):
            table = anchor.removesuffix("_at")
            groups = [each.name for each in self.references([table.upper()], STABLE_RULES)]
            per = tuple(dice.some([f"{table}_kind", *groups], [0, 0, 1, 1, 2]))
            policy = replace(policy, keep_last=dice.choice([1, 1, 2]), per=per)
        return policy

    def per_call(self):
        return [self.policy(model) for model in self.dice.some(self.models, [1, 1, 2])]

    def archiving(self, *lists):
        """Mostly all of them, since a parent without an archive is refused."""
        models = {model for model in self.models if self.dice.chance(0.75)}
        return [[replace(each, archive=each.model in models) for each in one] for one in lists]

    def hold(self, model):
        """Its match is taken from a row, as a person's would be."""
        dice, rows = self.dice, self.state.select(model, {})
        if not rows or dice.chance(0.05):
            return Match(model, {})
        paths = [["pk"], ["pk"], [self.field(model, "kind")]]
        if model in self.models:
            for each in self.references(self.readable(model), set(RULES)):
                paths.append([each.name])
                if self.features.joins:
                    paths.append([each.name, self.field(each.to, "kind")])
        row, path = dice.choice(rows), dice.choice(paths)
        value = self.state.value(row, path)
        return Match(model, {"pk": row[1]} if value is None else {"__".join(path): value})

    def arguments(self, policies):
        dice = self.dice
        arguments = dice.choice([{}, {}, {}, {"max_rows": dice.randint(1, 3)}, {"max_batches": 1}])
        if dice.chance(0.2):
            arguments["workers"] = dice.randint(2, 3)
        if len(policies) > 1 and dice.chance(0.25):
            arguments["only"] = [each.model for each in dice.some(policies, [1, 1, 2])]
        return arguments
