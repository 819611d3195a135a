import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from django_retention import prune, signals
from tests.core.helpers import connected, fill, left, policy
from tests.core.test_units import ORDER_CASCADE, job_policy, jobs
from tests.testapp import models as m

pytestmark = pytest.mark.django_db(transaction=True)


def run(*arguments):
    output = StringIO()
    call_command("prune_retention", *arguments, stdout=output, stderr=StringIO())
    return output.getvalue()


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_the_closing_table_says_what_went_and_why_it_stopped(settings):
    jobs(3)
    settings.RETENTION = job_policy()
    _heading, _rule, job, *children = words(run("--max-rows", "2"))
    assert job.startswith("testapp.Job testapp_job 2 0 ")
    assert job.endswith("not done: stopped at its row limit")
    assert children == ["+ testapp_step 4", "+ testapp_line 8"]
    assert words(run("testapp.job"))[2].endswith(" s done")


def test_the_dry_run_shows_the_tree(settings):
    first, _second = jobs(2)
    m.Invoice.objects.create(job=first)
    m.Mention.objects.create(nulled=fill(m.Order, 1)[0])
    orders = policy(m.Order, cascade=ORDER_CASCADE)["testapp"]
    settings.RETENTION = {"testapp": job_policy()["testapp"] | orders}
    output = run("--dry-run")
    assert output.splitlines()[1:5] == [
        "├── testapp_job: 1 to delete",
        "│   └── testapp_step: 2 to delete",
        "│       └── testapp_line: 4 to delete",
        "├── 1 would stay: testapp.Invoice.job",
    ]
    assert "with its related rows" in output
    assert "testapp.Mention.nulled: 1 to change" in output
    assert (left(m.Job), m.Mention.objects.get().nulled.n) == ([0, 1], 0)


def test_json_is_alone_on_stdout_even_on_failure():
    fill(m.Event, 2)
    retention = {"testapp": policy(m.Event)["testapp"] | policy(m.Unmanaged)["testapp"]}
    output = StringIO()
    with pytest.raises(CommandError, match="does not exist"):
        call_command(
            "prune_retention", "--json", "--retention", json.dumps(retention), stdout=output
        )
    outcomes = [
        (each["deleted"], each["done"], each["reason"]) for each in json.loads(output.getvalue())
    ]
    assert outcomes == [(2, True, None), (0, False, "error")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--retention", "{"], "not valid JSON"),
        (["--retention", "null"], "expected an object"),
        (["--retention", '{"a": {}, "a": {}}'], "given twice"),
        (["--max-rows", ""], "given no value"),
        (["--max-duration", "10"], "no unit"),
        ([""], "Write a name"),
        (["shop"], "No policy is named `shop`"),
        (["--dry-run", "--indexes-only"], "not allowed"),
    ],
)
def test_wrong_arguments_delete_nothing(settings, arguments, message):
    settings.RETENTION = policy(m.Event)
    fill(m.Event, 1)
    with pytest.raises(CommandError, match=message):
        run(*arguments)
    assert left(m.Event) == [0]


def test_policies_from_a_file_saved_on_windows():
    fill(m.Event, 1)
    run("--retention", "\ufeff" + json.dumps(policy(m.Event), indent=2).replace("\n", "\r\n"))
    assert left(m.Event) == []


def test_no_policies_and_no_verbosity(settings):
    assert "Nothing to prune" in run()
    settings.RETENTION = policy(m.Event)
    assert run("-v", "0") == ""


def test_signals_and_logs(caplog):
    jobs(3, steps=1)
    heard = []

    def receiver(sender, signal, seconds, **kwargs):
        heard.append(
            (sender, kwargs.get("deleted") or [each.deleted for each in kwargs["results"]])
        )

    with (
        connected(signals.batch_pruned, receiver),
        connected(signals.table_pruned, receiver),
        caplog.at_level("INFO", "django_retention"),
    ):
        prune(retention=job_policy(batch_size=2))
    assert heard[1:] == [
        (m.Job, {"testapp_line": 2, "testapp_step": 1, "testapp_job": 1}),
        (m.Job, [6, 3, 3]),
    ]
    assert caplog.messages == ["testapp.Job: deleted 12, skipped 0, done"]


def command(*arguments):
    retention = json.dumps(policy(m.Event, batch_size=2))
    return [sys.executable, "-m", "django", "prune_retention", "--retention", retention, *arguments]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_cleanly_with_the_partial_result(subprocess_env, number):
    fill(m.Event, 6)
    arguments = command("--pause-ms", "600000", "--json")
    with subprocess.Popen(arguments, env=subprocess_env, stdout=subprocess.PIPE) as process:
        while m.Event.objects.count() == 6:
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(number)
        (result,) = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, result["deleted"], result["reason"]) == (0, 2, "cancelled")


def test_a_terminal_gets_a_live_bar(subprocess_env):
    fill(m.Event, 6)
    ours, theirs = pty.openpty()
    environment = subprocess_env | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(command("--pause-ms", "400"), env=environment, stdout=theirs):
        os.close(theirs)
        screen = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    assert b"4 of about 6" in screen
    assert b"a second" in screen
