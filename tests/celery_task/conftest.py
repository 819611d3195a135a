import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from redis import Redis

from tests.celery_task.app import app
from tests.servers.process import wait_until
from tests.servers.redis import redis


@pytest.fixture(scope="session")
def redis_url():
    with redis() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("CELERY_BROKER_URL", server.url())
        patch.setenv("CELERY_RESULT_BACKEND", server.url())
        yield server.url()


@pytest.fixture(autouse=True)
def broker(redis_url):
    app.set_current()
    with Redis.from_url(redis_url) as client:
        client.flushall()
        yield client


@pytest.fixture
def celery(transactional_db, subprocess_env, redis_url, tmp_path):
    """Starts `celery` with these arguments, and returns its process once it says `ready`."""
    started = []

    def start(*arguments, ready, **environment):
        log = tmp_path / f"{len(started)}.log"
        urls = {"CELERY_BROKER_URL": redis_url, "CELERY_RESULT_BACKEND": redis_url}
        with log.open("w") as output:
            process = subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    "celery",
                    "-A",
                    "tests.celery_task.app",
                    *arguments,
                    "-linfo",
                ],
                env=subprocess_env | urls | environment,
                cwd=tmp_path,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        process.log = log
        started.append(process)
        wait_until(lambda: ready in log.read_text() or process.poll() is not None, "Celery")
        assert process.poll() is None, log.read_text()
        return process

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(process.log.read_text())


@pytest.fixture
def worker(celery):
    def start(*arguments, concurrency=1, **environment):
        alone = ["--without-mingle", "--without-gossip", f"--concurrency={concurrency}"]
        return celery("worker", *alone, *arguments, ready=" ready.", **environment)

    return start
