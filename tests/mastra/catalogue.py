"""Mastra's retention configuration, as its users write it."""

from datetime import timedelta

MAX_AGE = timedelta(days=30)
KEYS = {
    "memory": ["messages", "resources", "threads", "runFences"],
    "threadState": ["threadState"],
    "observability": ["spans", "metrics", "logs", "scores", "feedback"],
    "scores": ["scorers"],
    "workflows": ["workflowSnapshot", "runOwnership"],
    "backgroundTasks": ["backgroundTasks"],
    "experiments": ["experiments"],
    "notifications": ["notifications"],
    "harness": ["sessions"],
    "schedules": ["triggers"],
}
POLICY = {"maxAge": "30d", "batchSize": 3}
EVERYTHING = {domain: dict.fromkeys(keys, POLICY) for domain, keys in KEYS.items()}

# The rows that node/seed.mjs writes to every table. "last" is 1 ms before the cutoff, "edge" on it.
OLD = {"ancient", "older", "old", "last"}
YOUNG = {"edge", "next", "young"}


def policy(name, **options):
    domain, key = name.split(".")
    return {domain: {key: POLICY | options}}


def deleted(results):
    return [(result.table, result.deleted) for result in results]
