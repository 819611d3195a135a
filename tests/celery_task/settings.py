from tests.celery_task.broker_settings import *
from tests.core.settings import *

RETENTION = {
    "testapp": {
        "Event": {"max_age": "30d", "anchor": "at", "batch_size": 1},
        "Indexed": {"max_age": "30d", "anchor": "at", "batch_size": 1},
    }
}
