import socket
from contextlib import ExitStack

import pytest
from django.db import connections

from tests.core.conftest import clean_slate, other, raw_table  # noqa: F401


@pytest.fixture
def take_down(monkeypatch, tmp_path):
    """Points the alias `other` at a port of ours that refuses or, if `silent`, never answers."""
    with ExitStack() as stack:

        def redirect(*, silent=False):
            listener = stack.enter_context(socket.socket())
            listener.bind(("127.0.0.1", 0))
            if silent:
                listener.listen()
            connection = connections["other"]
            connection.close()
            if connection.vendor == "sqlite":
                monkeypatch.setitem(connection.settings_dict, "NAME", tmp_path / "gone/db.sqlite3")
            else:
                monkeypatch.setitem(connection.settings_dict, "PORT", listener.getsockname()[1])

        yield redirect
