"""One delete outside a transaction, counted exactly even when it is cut short."""

from collections.abc import Sequence
from typing import Any

from pymongo import errors

from django_retention.backends.mongodb.conditions import all_of
from django_retention.backends.mongodb.server import (
    ATTEMPTS,
    Document,
    Server,
    is_failover,
    unknown_outcome,
)
from django_retention.rows.store import Busy

TIME_LIMIT_EXCEEDED = 50
WRITE_CONCERN_TIMEOUT = 64  # the primary has deleted, but too few members have said so
# A delete would otherwise wait for a transaction that has written its document: up to a minute.
SHORTEST_WAIT_MS = 1000


def delete_ids(server: Server, name: str, ids: Sequence[Any], recheck: Document) -> int:
    """The same ids are safe to delete twice, and what is left of them then gives the count."""
    among = {"_id": {"$in": ids}}
    failures = 0
    while True:
        try:
            deleted = _delete(server, name, all_of(among, recheck), SHORTEST_WAIT_MS + len(ids))
            if deleted is not None and not failures:
                return deleted
            gone = len(ids) - int(server.database[name].count_documents(among))
        except errors.PyMongoError as error:
            failures += 1
            if is_failover(error) and failures < ATTEMPTS:
                continue
            unconfirmed = getattr(error, "code", None) == WRITE_CONCERN_TIMEOUT
            if failures > 1 or unconfirmed or isinstance(error, errors.ConnectionFailure):
                raise unknown_outcome(error) from error
            raise
        if deleted is None and not gone:
            raise Busy
        return gone


def _delete(server: Server, name: str, condition: Document, milliseconds: int) -> int | None:
    """`None` if time ran out. A command, since `delete_many` takes no time limit."""
    options: Document = {
        "deletes": [{"q": condition, "limit": 0, "hint": {"_id": 1}}],
        "maxTimeMS": milliseconds,
    }
    if concern := server.batch_concern:
        options["writeConcern"] = concern
    try:
        reply = server.database.command("delete", name, **options)
        for failure in (*reply.get("writeErrors", ()), reply.get("writeConcernError")):
            if failure:
                raise errors.OperationFailure(failure["errmsg"], failure["code"], failure)
    except errors.OperationFailure as error:
        if error.code == TIME_LIMIT_EXCEEDED:
            return None
        raise
    return int(reply["n"])
