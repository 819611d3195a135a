"""Needs no engine but pymongo, so the djongo suite uses it too."""

import time
from contextlib import contextmanager

import pymongo
from django.db import connections

from django_retention.backends.mongodb.server import Server


def collection(model, using="default"):
    return Server(connections[using]).database[model._meta.db_table]


def numbers(model, using="default"):
    """As `left`, but without the ORM, which cannot read every document."""
    return sorted(each["n"] for each in collection(model, using).find({}, ["n"]))


def indexes(model, using="default"):
    return {each["name"]: each for each in collection(model, using).list_indexes()}


def ttl_ages(model, using="default"):
    found = indexes(model, using).values()
    return [each["expireAfterSeconds"] for each in found if "expireAfterSeconds" in each]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Commands(pymongo.monitoring.CommandListener):
    """Lets a test act between two of our commands, on the thread that sends them."""

    waiting = None

    def started(self, event):
        if self.waiting and self.waiting[0] == (
            event.command_name,
            event.command.get(event.command_name),
        ):
            action, self.waiting = self.waiting[1], None
            action()

    def succeeded(self, event):
        pass

    failed = succeeded


COMMANDS = Commands()
pymongo.monitoring.register(COMMANDS)


@contextmanager
def before_command(name, model, action):
    """Runs `action` once, when that command on the model's collection is about to be sent."""
    finished = []
    COMMANDS.waiting = (name, model._meta.db_table), lambda: finished.append(action())
    try:
        yield
    finally:
        COMMANDS.waiting = None
    assert finished, f"No {name} was sent, or the action failed"


@contextmanager
def fail_point(server, name, mode="alwaysOn", **data):
    with server.connect() as client:
        client.admin.command("configureFailPoint", name, mode=mode, data=data)
        try:
            yield
        finally:
            client.admin.command("configureFailPoint", name, mode="off")


def failing(server, command, model, mode, **how):
    """The server itself fails that command on the model's collection."""
    namespace = {"namespace": collection(model).full_name} if model else {}
    return fail_point(server, "failCommand", mode, failCommands=[command], **namespace, **how)
