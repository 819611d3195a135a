"""What the task needs from the Celery worker that runs it: its limits, its end and its queue."""

import mmap
import os
import signal
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from uuid import uuid4

from billiard.pool import SIG_SOFT_TIMEOUT, soft_timeout_sighandler
from celery import bootsteps, signals

from django_retention.engine.waiting import Cancel

# Far below the visibility timeouts of Redis (an hour) and SQS (half an hour).
DEFAULT_DURATION = timedelta(minutes=5)
SHARE_OF_TIME_LIMIT = 0.8
HANDOVER_SECONDS = 2
# What a task passes on. The rest, such as its id, callbacks and expiry, is its alone.
INHERITED = {"queue", "exchange", "routing_key", "priority", "time_limit", "soft_time_limit"}
# A pool process that is spawned, not forked, inherits nothing from its worker but the environment.
TIME_LIMIT_VARIABLE = "DJANGO_RETENTION_WORKER_TIME_LIMIT"
SHUTDOWN_FILE_VARIABLE = "DJANGO_RETENTION_WORKER_SHUTDOWN_FILE"


class _Shutdown(threading.Event):
    """Only a worker's main process hears of a shutdown.

    Forked children share a byte with it, which needs no writable folder. Spawned ones look for a
    file, which exists only while the worker is shutting down.
    """

    def __init__(self) -> None:
        super().__init__()
        self._byte = mmap.mmap(-1, 1)

    @property
    def _file(self) -> Path | None:
        name = os.environ.get(SHUTDOWN_FILE_VARIABLE)
        return Path(name) if name else None

    def set(self) -> None:
        self._byte[0] = 1
        if file := self._file:
            with suppress(OSError):
                file.touch()

    def clear(self) -> None:
        self._byte[0] = 0
        if file := self._file:
            file.unlink(missing_ok=True)

    def is_set(self) -> bool:
        return bool(self._byte[0] or ((file := self._file) and file.exists()))


shutdown = _Shutdown()


class _ShutdownStep(bootsteps.StartStopStep):
    """For `celery control shutdown`, which sends no signal until the tasks have ended."""

    def close(self, parent: Any) -> None:
        shutdown.set()


@signals.worker_init.connect
def _on_worker_init(sender: Any, **_kwargs: Any) -> None:
    os.environ[TIME_LIMIT_VARIABLE] = str(sender.time_limit or "")  # `--time-limit` is no setting
    with suppress(FileNotFoundError):  # no folder is writable
        os.environ[SHUTDOWN_FILE_VARIABLE] = f"{tempfile.gettempdir()}/retention-{uuid4()}"
    shutdown.clear()
    sender.app.steps["worker"].add(_ShutdownStep)


@signals.worker_shutting_down.connect
def _on_shutting_down(**_kwargs: Any) -> None:
    shutdown.set()


@signals.worker_shutdown.connect
def _on_shutdown(**_kwargs: Any) -> None:
    shutdown.clear()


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
    limit = asked[0] or task.time_limit or os.environ.get(TIME_LIMIT_VARIABLE)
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
