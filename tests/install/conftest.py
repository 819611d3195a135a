import os
import subprocess

import pytest


@pytest.fixture
def run(tmp_path):
    """Run a command outside the checkout, with none of the test run's settings."""
    hidden = {"DJANGO_SETTINGS_MODULE", "PYTHONPATH", "DATABASE_URL", "VIRTUAL_ENV"}
    # Under a git hook, the GIT_DIR family would point git back at the checkout.
    hidden |= {"GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"}
    environment = {name: value for name, value in os.environ.items() if name not in hidden}

    def run(*command, cwd=tmp_path, status=0, **variables):
        done = subprocess.run(
            command,
            cwd=cwd,
            env=environment | variables,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    return run
