from contextlib import AbstractContextManager
from functools import cached_property

import pymongo
from pymongo.errors import PyMongoError, ServerSelectionTimeoutError

from django_retention.backends.mongodb.server import Server
from django_retention.status.databases.base import Inspector, Size


class MongoDB(Inspector):
    @cached_property
    def server(self) -> Server:
        return Server(self.connection)

    def reach(self, seconds: float) -> None:
        with self.time_limit(seconds):
            self.server.database.command("ping")

    def time_limit(self, seconds: float) -> AbstractContextManager[None]:
        return pymongo.timeout(seconds)

    def is_timeout(self, error: BaseException) -> bool:
        unreachable = isinstance(error, ServerSelectionTimeoutError)
        return isinstance(error, PyMongoError) and error.timeout and not unreachable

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
