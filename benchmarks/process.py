"""One step of a benchmark, in a process of its own so that its peak memory is its own.

It prints a line when it is ready, waits for one, and then prints its result as JSON.
"""

import json
import re
import statistics
import sys
import threading
import timeit
from pathlib import Path

import django


def handshake():
    print("ready", flush=True)
    sys.stdin.readline()


def main(step, name, size, contender=None):
    django.setup()
    from django.apps import apps
    from django.core.management import call_command

    from benchmarks import contenders, data, traffic
    from benchmarks.scenarios import SCENARIOS

    scenario, size = SCENARIOS[name], int(size)
    if step == "traffic":
        return traffic.serve(scenario, threading.Event(), handshake)
    if step == "contend":
        run = contenders.CONTENDERS[contender](scenario)
        handshake()
        # What leaves the data as it was is quick, and one timing of it would be mostly noise.
        repeats = 15 if contender in contenders.DELETE_NOTHING else 1
        seconds = statistics.median(timeit.repeat(run, "gc.enable()", repeat=repeats, number=1))
        # Not ru_maxrss, which a child inherits from its parent.
        peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return {"seconds": seconds, "megabytes": int(peak[1]) / 1024}
    handshake()
    if step == "fill":
        call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=True)
        scenario.fill(size)
        return data.settle()
    live = {"thread_id": "live"} if scenario.is_mastras else {"body": "live"}
    remaining = apps.get_model(scenario.model).objects.exclude(**live).count()
    expected = size if contender in contenders.DELETE_NOTHING else round(size * (1 - scenario.goes))
    if remaining != expected:
        raise SystemExit(f"{contender} left {remaining} rows, not {expected}")
    return None


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
