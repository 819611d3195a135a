from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import cached_property

import pymongo
from django.conf import settings
from django.db.models import DateTimeField
from pymongo.errors import PyMongoError, ServerSelectionTimeoutError

from django_retention.backends.inspector import Inspector, Size
from django_retention.backends.mongodb.server import Server
from django_retention.backends.mongodb.store import MongoStore
from django_retention.config.ages import Age
from django_retention.config.anchors import value_field
from django_retention.plan.expiry import expiry_of
from django_retention.plan.plans import Plan

LATEST = datetime(5000, 1, 1, tzinfo=UTC)  # by when every real date has expired


class MongoDBInspector(Inspector):
    @cached_property
    def server(self) -> Server:
        return Server(self.connection)

    def reach(self, seconds: float) -> None:
        with self.time_limit(seconds):
            self.server.database.command("ping")

    def time_limit(self, seconds: float) -> AbstractContextManager[None]:
        # djongo's pymongo 3 has no such limit.
        return pymongo.timeout(seconds) if pymongo.version_tuple >= (4, 2) else nullcontext()

    def is_timeout(self, error: BaseException) -> bool:
        unreachable = isinstance(error, ServerSelectionTimeoutError)
        return (
            isinstance(error, PyMongoError) and getattr(error, "timeout", False) and not unreachable
        )

    def lowest_anchor(self, plan: Plan) -> date | float | None:
        """Through the store, which names the index and does not depend on the engine's SQL."""
        any_age = replace(plan.policy, max_age=Age(), row_ages=None, days=None, cap=None)
        store = MongoStore(self.server, replace(plan, expiry=expiry_of(any_age, LATEST)))
        store.verify()
        value = store.anchor_at(None, 0)
        if value is None or plan.policy.epoch:
            return value and float(str(value))
        moment: datetime = datetime.fromisoformat(value) if isinstance(value, str) else value
        if not isinstance(value_field(plan.policy.anchor), DateTimeField):
            return moment.date()
        return moment.replace(tzinfo=moment.tzinfo or UTC) if settings.USE_TZ else moment

    def prunes_itself(self, table: str) -> bool:
        return any("expireAfterSeconds" in index for index in self.server.indexes(table))

    def sizes(self) -> list[Size]:
        names = [each["name"] for each in self.server.collections() if each["type"] == "collection"]
        return [self._size(name) for name in names if not name.startswith("system.")]

    def _size(self, name: str) -> Size:
        answers = self.server.database[name].aggregate([{"$collStats": {"storageStats": {}}}])
        shards = [answer["storageStats"] for answer in answers]
        return Size(
            table=name,
            rows=sum(int(shard["count"]) for shard in shards),
            bytes=sum(int(shard["size"] + shard["totalIndexSize"]) for shard in shards),
        )
