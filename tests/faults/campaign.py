"""Starts pruning processes on a workload, so that a test can do them harm."""

import multiprocessing
import os
import time
from dataclasses import dataclass, field

from django_retention.models import TableRun
from tests.faults import child
from tests.faults.workloads import ArchivedUnits, Rows

FULL = os.environ.get("FAULTS") == "full"
SEED = os.environ.get("FAULTS_SEED") or "1"
MAIN_KINDS = [Rows, ArchivedUnits] if FULL else [ArchivedUnits]
LEASE_SECONDS = 0.3
LONGEST_CALL_SECONDS = 90

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["pytest", child.__name__])


def times(short, full):
    return full if FULL else short


@dataclass
class Outcome:
    results: list = field(default_factory=list)
    error: str | None = None
    crash: str | None = None

    @property
    def done(self):
        return all(result.done for result in self.results)


class Call:
    """One `prune()` in a process of its own."""

    def __init__(self, *arguments):
        self._pipe, theirs = processes.Pipe(duplex=False)
        self._process = processes.Process(target=child.main, args=(theirs, *arguments))
        self._process.start()
        theirs.close()
        self._receive()

    def has_ended(self, within=0):
        return self._pipe.poll(within)

    def outcome(self):
        """However it fares, a call returns its results or raises PruneError."""
        outcome = Outcome(**self._receive())
        assert not outcome.crash, outcome.crash
        return outcome

    def kill(self):
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def _receive(self):
        assert self._pipe.poll(LONGEST_CALL_SECONDS), "The call hangs."
        return self._pipe.recv()


class Campaign:
    def __init__(self, workload):
        self.workload = workload
        self._calls = []
        self._seconds = 0.0

    def start(self, handicap=None, lease_seconds=LEASE_SECONDS):
        workload = self.workload
        self._calls.append(Call(workload.folder, workload.arguments, handicap, lease_seconds))
        return self._calls[-1]

    def in_mid_call(self):
        """A call that is still at work, at a random moment of it."""
        if not self._seconds:
            self.finish()
        for _attempt in range(50):
            self.workload.replenish()
            time.sleep(LEASE_SECONDS)
            call = self.start()
            if not call.has_ended(within=self.workload.random.uniform(0, self._seconds)):
                return call
            call.outcome()
            self._seconds *= 0.8
        raise AssertionError("Every call was over before it could be harmed.")

    def finish(self):
        """Calling again finishes the job, and leaves nothing behind."""
        deadline = time.monotonic() + LONGEST_CALL_SECONDS
        while True:
            call, began = self.start(), time.monotonic()
            outcome = call.outcome()
            assert not outcome.error, outcome.error
            # A call with nothing to delete is done at once, even before a dead one's lease lapses.
            if outcome.done and all(each.lease == each.id.hex for each in TableRun.objects.all()):
                break
            assert time.monotonic() < deadline, outcome
            time.sleep(LEASE_SECONDS)
        self._seconds = time.monotonic() - began
        self.workload.check_finished()

    def close(self):
        while self._calls:
            self._calls.pop().kill()
