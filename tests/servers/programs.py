"""Programs that tests run, other than servers."""

import os
import shlex
import shutil
from pathlib import Path

from tests.servers.cache import cache_folder, installed
from tests.servers.conda import conda_bin
from tests.servers.debian import debian_root, library_environment


def node_bin():
    return conda_bin("nodejs=22")


def node_environment():
    """The environment in which `node` and `npm` are those of Node 22."""
    return os.environ | {
        "PATH": f"{node_bin()}{os.pathsep}{os.environ['PATH']}",
        "NODE_COMPILE_CACHE": str(cache_folder() / "node-compile-cache"),
    }


def chromium():
    """The path for Playwright's `executable_path`: the machine's Chromium, or else Debian's."""
    if found := shutil.which("chromium"):
        return Path(found)
    root = debian_root("chromium", "fonts-dejavu-core")

    def write_launcher(folder):
        fonts = folder / "fonts.conf"
        fonts.write_text(
            f"<fontconfig><dir>{root}/usr/share/fonts</dir>"
            '<include ignore_missing="yes">/etc/fonts/fonts.conf</include>'
            '<cachedir prefix="xdg">fontconfig</cachedir></fontconfig>'
        )
        variables = library_environment(root) | {"FONTCONFIG_FILE": fonts}
        command = ["env", *(f"{name}={value}" for name, value in variables.items())]
        command.append(str(root / "usr/lib/chromium/chromium"))
        (folder / "chromium").write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        (folder / "chromium").chmod(0o755)

    return installed(("chromium-launcher", root.name), write_launcher) / "chromium"
