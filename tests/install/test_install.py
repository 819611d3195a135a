"""The package, installed as a user would, prunes in a new project."""

import json
import shutil
import sqlite3
import sys
import zipfile
from contextlib import closing

import pytest
from uv import find_uv_bin

from tests.harness.suites import ROOT

pytestmark = pytest.mark.databases("sqlite")

UV = find_uv_bin()
SETTINGS = """
INSTALLED_APPS += ["django_retention"]
RETENTION = {"sessions": {"session": {"max_age": "0s"}}}
"""


@pytest.fixture
def source(tmp_path):
    """A copy of what the package is built from, uncommitted changes included."""
    folder = tmp_path / "source"
    caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "django_retention", folder / "django_retention", ignore=caches)
    for name in (".gitignore", "LICENSE", "README.md", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture
def wheel(source, run, tmp_path):
    # By way of the source distribution, so that it is tested too.
    run(UV, "build", "--python", sys.executable, "--out-dir", tmp_path / "dist", source)
    return next(tmp_path.glob("dist/*.whl"))


@pytest.fixture
def git_url(source, run):
    author = ["-c", "user.name=Tests", "-c", "user.email=tests@example.invalid"]
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", *author, "commit", "--no-gpg-sign", "--message=Snapshot", cwd=source)
    return f"git+{source.as_uri()}"


def test_the_wheel_holds_every_file_of_the_package_and_no_other(source, wheel):
    files = [path for path in (source / "django_retention").rglob("*") if path.is_file()]
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {path.relative_to(source).as_posix() for path in files}
    assert "django_retention/py.typed" in packed


@pytest.mark.parametrize("requirement", ["wheel", "git_url"])
def test_a_new_project_prunes(requirement, request, run, tmp_path):
    python = tmp_path / "venv/bin/python"
    run(UV, "venv", "--python", sys.executable, "venv")
    run(UV, "pip", "install", "--python", python, request.getfixturevalue(requirement))
    run(python, "-m", "django", "startproject", "mysite", ".")
    with (tmp_path / "mysite/settings.py").open("a") as settings:
        settings.write(SETTINGS)
    run(python, "manage.py", "migrate")

    with closing(sqlite3.connect(tmp_path / "db.sqlite3", isolation_level=None)) as database:
        database.executemany(
            "INSERT INTO django_session (session_key, session_data, expire_date) VALUES (?, '', ?)",
            [("expired", "2001-01-01 00:00:00"), ("live", "2999-01-01 00:00:00")],
        )
        [result] = json.loads(run(python, "-W", "error", "manage.py", "prune_retention", "--json"))
        assert (result["table"], result["deleted"], result["done"]) == ("django_session", 1, True)
        assert database.execute("SELECT session_key FROM django_session").fetchall() == [("live",)]
    run(python, "manage.py", "makemigrations", "--check")
