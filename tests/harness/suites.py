"""A suite is a folder of tests with a suite.toml; it runs in a pytest process of its own."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True, kw_only=True)
class Suite:
    folder: Path
    # The kinds of database that `make test` runs it on. The first is pytest's default.
    databases: list[str]
    # For some of those kinds, the only modules that it runs there.
    only: dict[str, list[str]] = field(default_factory=dict)
    settings: str = "tests.settings"
    # The dependency group of its environment, for pins that clash with the main one.
    environment: str = "dev"
    # False for a suite that needs the checkout, where tox has only the wheel.
    tox: bool = True
    # pytest's warning filters, for warnings that other packages cause.
    filterwarnings: list[str] = field(default_factory=list)

    @property
    def name(self):
        return self.folder.relative_to(ROOT / "tests").as_posix()


def read_suite(path):
    return Suite(folder=path.parent, **tomllib.loads(path.read_text()))


def all_suites():
    paths = [*ROOT.glob("tests/*/suite.toml"), *ROOT.glob("tests/*/*/suite.toml")]
    return [read_suite(path) for path in sorted(paths)]


def suite_of(path):
    """The innermost suite that holds `path`, or None."""
    for folder in (path, *path.parents):
        if (folder / "suite.toml").is_file():
            return read_suite(folder / "suite.toml")
    return None
