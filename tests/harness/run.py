"""Run suites on their databases, several pytest processes at once, and add up the results."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from pathlib import Path
from xml.etree import ElementTree

from tests.harness.suites import ROOT, all_suites

# These start first, so that the run ends on short suites and no core idles.
LONG_SUITES = {
    "admin/served",
    "archive",
    "celery_task",
    "core",
    "faults",
    "history",
    "mastra",
    "mongodb",
    "reference",
    "selftest",
}
# Tests spend about a third of their time waiting for locks, leases and servers.
JOBS = os.cpu_count() * 3 // 2


def parse_arguments(suites):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(s.name for s in suites)}")
    parser.add_argument("--database", action="append", help="only this kind; may be repeated")
    parser.add_argument("--jobs", type=int, default=JOBS)
    parser.add_argument(
        "--tox",
        metavar="ENVIRONMENT",
        help="run that environment's suites on the package installed in this Python",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - {suite.name for suite in suites}:
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    return arguments


def select_runs(suites, arguments):
    def kinds(suite):
        # A suite that is named runs on any database that is named, listed or not.
        listed = (arguments.suites and arguments.database) or suite.databases
        return [kind for kind in listed if not arguments.database or kind in arguments.database]

    runs = [
        # Suites take turns, so that those that mostly wait run beside those that compute.
        (suite.name not in LONG_SUITES, turn, suite, kind)
        for suite in suites
        if not arguments.suites or suite.name in arguments.suites
        if not arguments.tox or (suite.tox and suite.environment == arguments.tox)
        for turn, kind in enumerate(kinds(suite))
    ]
    return [run[2:] for run in sorted(runs, key=lambda run: run[:2])]


def python_of(environment):
    if environment == "dev":
        return sys.executable
    subprocess.run(["make", "--silent", f".venv-{environment}/.ready"], cwd=ROOT, check=True)
    return ROOT / f".venv-{environment}/bin/python"


@contextmanager
def checkout_without_package():
    """A copy of the checkout in which only an installed django_retention can be imported."""

    def ignore(folder, names):
        left_out = {"__pycache__", "node"}
        if Path(folder) == ROOT:
            left_out |= {"django_retention", *(name for name in names if name.startswith("."))}
        return left_out

    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(ROOT, Path(folder) / "checkout", ignore=ignore)
        # Linked, so that npm packages are installed once, under one lock, for all environments.
        for shared in [*ROOT.glob("tests/*/node"), *ROOT.glob(".cache")]:
            (copy / shared.relative_to(ROOT)).symlink_to(shared)
        yield copy


def run_suite(python, root, suite, kind):
    """Return (passed, failed, what to print). A skipped test counts as failed."""
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.xml"
        options = ["-q", f"--database={kind}", f"--junit-xml={report}"]
        paths = [f"tests/{suite.name}/{module}" for module in suite.only.get(kind, [""])]
        done = subprocess.run(
            [python, "-m", "pytest", *paths, *options],
            cwd=root,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    bad = {"failure", "error", "skipped"}
    failed = sum(any(child.tag in bad for child in case) for case in cases)
    passed = len(cases) - failed
    if done.returncode and not failed:  # It crashed, had no tests, or its server did not start.
        failed = 1
    seconds = time.monotonic() - started
    verdict = "FAILED" if failed else "ok"
    line = f"{suite.name} on {kind}: {verdict} ({passed} of {passed + failed}, {seconds:.0f} s)"
    return passed, failed, f"{done.stdout}\n{line}" if failed else line


def main():
    suites = all_suites()
    arguments = parse_arguments(suites)
    if not (runs := select_runs(suites, arguments)):
        sys.exit("No suite runs on that database.")
    pythons = {
        environment: sys.executable if arguments.tox else python_of(environment)
        for environment in {suite.environment for suite, _ in runs}
    }
    # Many containers set this, and each of hundreds of processes would then compile Django anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    total_passed = total_failed = 0
    with ExitStack() as stack:
        root = stack.enter_context(checkout_without_package()) if arguments.tox else ROOT
        pool = ThreadPoolExecutor(arguments.jobs)
        stack.callback(pool.shutdown, cancel_futures=True)
        jobs = [pool.submit(run_suite, pythons[s.environment], root, s, kind) for s, kind in runs]
        for job in as_completed(jobs):
            passed, failed, output = job.result()
            print(output, flush=True)
            total_passed += passed
            total_failed += failed
    print(f"{total_passed} passed, {total_failed} failed")
    return 1 if total_failed else 0


if __name__ == "__main__":
    sys.exit(main())
