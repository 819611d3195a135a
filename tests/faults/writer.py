"""The application: it refreshes old rows and adds young ones while the pruner works."""

from random import Random
from threading import Event, Thread

from django.db import Error, connections
from pymongo.errors import PyMongoError


class Writer(Thread):
    def __init__(self, workload):
        super().__init__()
        self._workload = workload
        self._random = Random(workload.random.random())
        self._stopping = Event()

    def run(self):
        while not self._stopping.wait(0.01):
            try:
                with self._workload.lock:
                    self._workload.write(self._random)
            except (Error, PyMongoError):  # the faults hit the application too
                connections.close_all()
        connections.close_all()

    def stop(self):
        self._stopping.set()
        self.join()
