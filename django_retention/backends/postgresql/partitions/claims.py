"""The comment that tells a partition we detached from one that someone else did."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple

from django_retention.backends.postgresql.catalogue import quoted
from django_retention.backends.sql.dialect import Dialect, Sql

PREFIX = "django-retention is dropping this table: "
# Only an owner of the parent could have detached it, so nobody else's comment is believed.
COMMENTED = """
SELECT c.oid, nspname::text, relname::text, relispartition, relkind = 'p', description,
    ARRAY(SELECT p.oid FROM pg_class p
          WHERE p.oid = ANY(%s::oid[]) AND pg_has_role(c.relowner, p.relowner, 'USAGE')),
    ARRAY(SELECT attname::text FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid
          WHERE conrelid = c.oid AND contype = 'c' AND attnum = ANY(conkey))
FROM pg_description JOIN pg_class c ON c.oid = objoid JOIN pg_namespace n ON n.oid = relnamespace
WHERE classoid = 'pg_class'::regclass AND objsubid = 0 AND starts_with(description, %s)
"""


@dataclass(frozen=True, kw_only=True)
class Claim:
    """Holds all that is needed to put the partition back. Its oid makes a copy void."""

    oid: int
    parent: int
    lower: str
    upper: str
    comment: str | None  # the table's own
    # A concurrent detach leaves a CHECK on this column. Without one, the server crashed as ours
    # began, and the table was then detached by someone else.
    checked: str | None
    name: str | None = None  # whoever renames or moves the table means to keep it
    # We left the detach pending. When we finalize it, we clear this in the same transaction.
    pending: bool = False

    def __str__(self) -> str:
        return PREFIX + json.dumps(asdict(self))


def read_claim(comment: str | None) -> Claim | None:
    if not comment or not comment.startswith(PREFIX):
        return None
    try:
        return Claim(**json.loads(comment.removeprefix(PREFIX)))
    except (ValueError, TypeError):
        return None  # someone has edited it


class Claimed(NamedTuple):
    name: str
    attached: bool
    partitioned: bool
    claim: Claim
    detached_by_us: bool  # if it is detached, or on its way


def claims_on(dialect: Dialect, parents: Sequence[int]) -> Iterator[Claimed]:
    for oid, schema, name, attached, partitioned, comment, trusting, checked in dialect.query(
        Sql(COMMENTED, [parents, PREFIX])
    ):
        claim = read_claim(comment)
        if not claim or claim.oid != oid or claim.parent not in trusting:
            continue
        # A claim without a name was committed before a concurrent detach began, and proves none.
        ours = claim.name == quoted(schema, name) if claim.name else attached or not claim.checked
        if not attached:
            ours = ours and not claim.pending and claim.checked in {None, *checked}
        yield Claimed(quoted(schema, name), attached, partitioned, claim, ours)
