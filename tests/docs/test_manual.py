import ast
import re
from pathlib import Path

import pytest

from django_retention.checks import find_errors

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def examples():
    # The suite `schedules` carries out those of rules.md.
    for page in sorted({*PAGES} - {ROOT / "docs/rules.md"}):
        for block in re.findall(
            r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL
        ):
            for node in ast.parse(block).body if "RETENTION" in block else ():
                name = isinstance(node, ast.Assign) and ast.unparse(node.targets[0])
                if name in {"RETENTION", "RETENTION_OPTIONS"}:
                    yield pytest.param(name, ast.literal_eval(node.value), id=page.name)


@pytest.mark.parametrize(("name", "value"), list(examples()))
def test_every_settings_example_is_valid(settings, name, value):
    settings.STORAGES = {**settings.STORAGES, "cold": settings.STORAGES["default"]}
    setattr(settings, name, value)
    assert [str(fault) for fault in find_errors()] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
