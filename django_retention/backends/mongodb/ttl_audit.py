"""Finds TTL indexes of ours that delete what no policy names any more."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from django.db import connections

from django_retention.backends import is_mongodb
from django_retention.backends.mongodb import indexes
from django_retention.backends.mongodb.server import Server
from django_retention.backends.mongodb.ttl import TtlIndex
from django_retention.config.faults import Refusal
from django_retention.config.policies import Policy


@dataclass(frozen=True)
class OurIndex:
    server: Server
    collection: str
    identity: object  # of the collection, whichever alias reaches it
    name: str
    seconds: int

    def __str__(self) -> str:
        return f"{self.server.connection.alias}:{self.collection}.{self.name}"

    def drop(self) -> None:
        indexes.drop(self.server.database[self.collection], self.name)

    def raise_age(self, policy: Policy) -> bool:
        """False if it had to be dropped instead."""
        seconds = TtlIndex.of_policy(policy).seconds
        return indexes.change_age(self.server.database[self.collection], self.name, seconds)


def our_indexes(alias: str, collection: str | None = None) -> Iterator[OurIndex]:
    server = Server(connections[alias])
    for entry in server.collections(collection):
        name = entry["name"]
        if entry["type"] == "collection" and not name.startswith("system."):
            for index in server.indexes(name):
                if index["name"].startswith(indexes.TTL_PREFIX) and "expireAfterSeconds" in index:
                    seconds = index["expireAfterSeconds"]
                    yield OurIndex(server, name, entry["info"]["uuid"], index["name"], seconds)


def unwanted(alias: str, policies: Sequence[Policy]) -> Iterator[tuple[OurIndex, Policy | None]]:
    """Each with its policy, if all that is wrong is that it deletes sooner than that now says."""
    for index in our_indexes(alias):
        ages = {policy: age for policy in policies if (age := _age_for(index, policy)) is not None}
        if all(index.seconds < age for age in ages.values()):
            yield index, next(iter(ages), None)


def _age_for(index: OurIndex, policy: Policy) -> int | None:
    """The age that the policy wants this very index to have."""
    here = policy.strategy == "ttl" and policy.model._meta.db_table == index.collection
    if here and is_mongodb(policy.alias):
        with suppress(Refusal):
            wanted = TtlIndex.of_policy(policy)
            entries = Server(connections[policy.alias]).collections(index.collection)
            same = any(entry["info"].get("uuid") == index.identity for entry in entries)
            if same and wanted.name == index.name:
                return wanted.seconds
    return None
