"""What the task needs from the Celery worker that runs it: its limits, its end and its queue."""

import mmap
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

from billiard.pool import SIG_SOFT_TIMEOUT, soft_timeout_sighandler
from celery import bootsteps, signals

from django_retention.engine.cancel import Cancel

# Far below the visibility timeouts of Redis (an hour) and SQS (half an hour).
DEFAULT_DURATION = timedelta(minutes=5)
SHARE_OF_TIME_LIMIT = 0.8
HANDOVER_SECONDS = 2
# What a task passes on. The rest, such as its id, callbacks and expiry, is its alone.
INHERITED = {"queue", "exchange", "routing_key", "priority", "time_limit", "soft_time_limit"}


class _Shutdown(threading.Event):
    """Only a worker's main process hears of a shutdown. Its forked children share this byte."""

    def __init__(self) -> None:
        super().__init__()
        self._byte = mmap.mmap(-1, 1)

    def set(self) -> None:
        self._byte[0] = 1

    def clear(self) -> None:
        self._byte[0] = 0

    def is_set(self) -> bool:
        return bool(self._byte[0])


shutdown = _Shutdown()
_worker = SimpleNamespace(time_limit=None)  # `celery worker --time-limit` reaches no setting


class _ShutdownStep(bootsteps.StartStopStep):
    """For `celery control shutdown`, which sends no signal until the tasks have ended."""

    def close(self, parent: Any) -> None:
        shutdown.set()


@signals.worker_init.connect
def _on_worker_init(sender: Any, **_kwargs: Any) -> None:
    shutdown.clear()
    _worker.time_limit = sender.time_limit
    sender.app.steps["worker"].add(_ShutdownStep)


@signals.worker_shutting_down.connect
def _on_shutting_down(**_kwargs: Any) -> None:
    shutdown.set()


@contextmanager
def cancel_on_soft_limit(task: Any) -> Iterator[Cancel]:
    """An event that a shutdown sets too. Celery's own exception could strike in mid-commit."""
    in_worker = _in_worker(task)
    cancel = Cancel(shutdown if in_worker else None)
    in_pool_process = (
        in_worker
        and SIG_SOFT_TIMEOUT is not None
        and threading.current_thread() is threading.main_thread()
        and signal.getsignal(SIG_SOFT_TIMEOUT) is soft_timeout_sighandler
    )
    if in_pool_process:
        signal.signal(SIG_SOFT_TIMEOUT, lambda *_args: cancel.set())
    try:
        yield cancel
    finally:
        if in_pool_process:
            signal.signal(SIG_SOFT_TIMEOUT, soft_timeout_sighandler)


def default_duration(task: Any) -> timedelta:
    """Short of the hard time limit, which kills the process."""
    asked = task.request.timelimit or (None, None)
    limit = asked[0] or task.time_limit or _worker.time_limit
    if not limit:
        return DEFAULT_DURATION
    return min(DEFAULT_DURATION, timedelta(seconds=float(limit) * SHARE_OF_TIME_LIMIT))


def queue_like(task: Any, arguments: Mapping[str, Any]) -> None:
    """Queue the task again, where this one came from."""
    options = task.signature_from_request().options
    # Priority 0 is the highest on Redis, so only what is empty is left out.
    inherited = {name: options[name] for name in INHERITED if options.get(name) not in (None, "")}
    if is_shutting_down(task):
        inherited["countdown"] = HANDOVER_SECONDS  # or this worker might yet begin it
    task.apply_async(kwargs=dict(arguments), **inherited)


def is_shutting_down(task: Any) -> bool:
    return _in_worker(task) and shutdown.is_set()


def _in_worker(task: Any) -> bool:
    return not (task.request.called_directly or task.request.is_eager)
