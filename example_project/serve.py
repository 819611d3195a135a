"""`make serve`: the example with a backlog, Redis, a Celery worker and beat, until Ctrl-C.

The database and the login are made for this run, and go with it.
"""

import argparse
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.servers.process import HOST, free_port, wait_until
from tests.servers.redis import redis

PROJECT = Path(__file__).resolve().parent
USER = "admin"
SECONDS_TO_STOP = 20


def serve(port, stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="retention-serve-")))
    password = secrets.token_urlsafe(12)
    environment = os.environ | {
        "DJANGO_SETTINGS_MODULE": "example.served_settings",
        "DATABASE_URL": f"sqlite:///{folder / 'db.sqlite3'}",
        "CELERY_BROKER_URL": stack.enter_context(redis()).url(),
        "SECRET_KEY": secrets.token_urlsafe(40),
        "DJANGO_SUPERUSER_PASSWORD": password,
        "DEBUG": "false",
    }
    # Celery prefers these to its settings, and one left in the shell may be that of real work.
    for name in ("CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL", "CELERY_RESULT_BACKEND"):
        environment.pop(name, None)
    python = {"cwd": PROJECT, "env": environment, "stdin": subprocess.DEVNULL}
    login = ["createsuperuser", "--no-input", "--username", USER, "--email", "", "-v0"]
    for command in (["fill"], login):
        subprocess.run([sys.executable, "manage.py", *command], check=True, **python)

    celery = ["-m", "celery", "--app", "example.celery", "--quiet"]
    commands = {
        "web": ["manage.py", "runserver", f"{HOST}:{port}", "--noreload", "--insecure"],
        "worker": [*celery, "worker", "--concurrency", "2", "--loglevel", "info"],
        "beat": [*celery, "beat", "--schedule", folder / "schedule", "--loglevel", "info"],
    }
    processes = {}
    for name, command in commands.items():
        log = stack.enter_context((folder / f"{name}.log").open("w"))
        processes[name] = subprocess.Popen(
            [sys.executable, *command], stdout=log, stderr=log, start_new_session=True, **python
        )
        stack.callback(stop, processes[name])

    def all_alive():
        for name, process in processes.items():
            if process.poll() is not None:
                sys.exit(f"The {name} process ended:\n{(folder / f'{name}.log').read_text()}")
        return True

    wait_until(lambda: all_alive() and is_listening(port), "the web server")
    print(
        f"\nAddress:  http://{HOST}:{port}/admin/django_retention/prunerun/progress/"
        f"\nUsername: {USER}\nPassword: {password}\nLogs:     {folder}"
        "\n\nBeat starts a slow prune every 20 seconds. Ctrl-C stops everything.",
        flush=True,
    )
    while all_alive():
        time.sleep(0.5)


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex((HOST, port)) == 0


def stop(process):
    process.terminate()
    try:
        process.wait(SECONDS_TO_STOP)
    except (subprocess.TimeoutExpired, KeyboardInterrupt):
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, help="Default: any free port.")
    port = parser.parse_args().port or free_port()
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        parser.error(f"cannot listen on port {port}: {error}")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        serve(port, stack)
