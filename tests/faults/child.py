"""What runs in a pruning process. A fork server imports this once, so each one starts at once."""

import logging
import resource
import traceback
from datetime import timedelta

import django
import time_machine
from django.apps import apps
from django.db import connection, connections
from django.test import override_settings

from django_retention import PruneError, prune

if not apps.ready:
    django.setup()

from django_retention.history import leases


def storages(folder):
    local = "django.core.files.storage.FileSystemStorage"
    return {
        alias: {"BACKEND": local, "OPTIONS": {"location": folder / alias}}
        for alias in ("default", "cold")
    }


def main(pipe, folder, arguments, handicap, lease_seconds):
    logging.disable()
    leases.LEASE_SECONDS = lease_seconds
    override_settings(STORAGES=storages(folder)).enable()
    if handicap:
        handicap()
    pipe.send("ready")
    try:
        pipe.send({"results": prune(**arguments)})
    except PruneError as error:
        pipe.send({"results": error.results, "error": str(error)})
    except Exception:
        pipe.send({"crash": traceback.format_exc()})
    connections.close_all()


def limit_file_size(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def connect_with(**entry):
    connection.settings_dict.update(entry)


def set_clock_ahead(days):
    time_machine.travel(timedelta(days=days)).start()
