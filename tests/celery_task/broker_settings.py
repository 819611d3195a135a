"""The `redis_url` fixture names the real broker in the environment, which Celery prefers."""

import json
import os

CELERY_BROKER_URL = "memory://"
CELERY_BEAT_SCHEDULE = json.loads(os.environ.get("TEST_BEAT_SCHEDULE", "{}"))
CELERY_TASK_ACKS_LATE = CELERY_TASK_REJECT_ON_WORKER_LOST = "TEST_ACKS_LATE" in os.environ
CELERY_WORKER_POOL_START_METHOD = os.environ.get("TEST_START_METHOD", "fork")
