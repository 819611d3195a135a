"""Names match whatever their case, spaces and underscores."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from django.utils.translation import gettext as _

from django_retention.config.errors import Code, ConfigError, ConfigErrors, item_path, listing

LONGEST_LISTING = 20


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    return "".join(name.split()).replace("_", "").replace("-", "").casefold()


def find(name: str, choices: Iterable[str]) -> str | None:
    """The choice that `name` spells. Of two that differ only in spelling, it must be exact."""
    folded = fold(name)
    matches = {choice for choice in choices if fold(choice) == folded}
    if len(matches) == 1:
        return matches.pop()
    return name if name in matches else None


def suggest(name: str, choices: Iterable[str]) -> str:
    from difflib import get_close_matches

    spellings = {fold(choice): choice for choice in choices}
    if close := get_close_matches(fold(name)[:200], spellings, n=1):
        return _("Did you mean `%s`?") % spellings[close[0]]
    if not spellings:
        return _("There is nothing to choose from.")
    return _("Choose from %s.") % listing(sorted(spellings.values())[:LONGEST_LISTING])


def entries(
    raw: object, path: str, example: str, errors: ConfigErrors
) -> Iterator[tuple[str, Any, str]]:
    """The name, value and path of each item of a dict whose keys are names."""
    if not isinstance(raw, Mapping):
        message = _("Expected a dict, not %s.") % type(raw).__name__
        hint = _("For example: %s") % example
        if isinstance(raw, str) and "{" in raw:
            hint = _("Decode JSON first, with json.loads() or django-environ's env.json().")
        errors.add(path, ConfigError(Code.SHAPE, message, hint))
        return
    seen: dict[str, str] = {}
    for name, value in raw.items():
        with errors.at(item_path(path, name)):
            if not isinstance(name, str):
                hint = _("For example: %s") % example
                raise ConfigError(Code.SHAPE, _("Keys must be strings."), hint)
            if (first := seen.setdefault(fold(name), name)) != name:
                message = _("`%s` is the same key in another spelling.") % first
                raise ConfigError(Code.DUPLICATE, message, _("Keep one of the two."))
            yield name, value, item_path(path, name)
