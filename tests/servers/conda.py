"""Programs from conda-forge. `python -m tests.servers.conda 3.12 3.13` prints a PATH of Pythons."""

import asyncio
import os
import sys

import rattler

from tests.servers.cache import installed


def conda_bin(*specs):
    """The bin folder of an environment that holds `specs`."""

    async def install(prefix):
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
        await rattler.install(records, prefix, show_progress=False)

    return installed(specs, lambda prefix: asyncio.run(install(prefix))) / "bin"


def python_bin(version):
    return conda_bin(f"python={version}", "mysqlclient")


if __name__ == "__main__":
    print(os.pathsep.join(str(python_bin(version)) for version in sys.argv[1:]))
