"""Settings that look like ours and that nothing reads, such as a mistyped off switch.

Projects have `RETENTION_` settings of their own. So one counts only if we could have read its
value, and if that says something else than the settings in force.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import cache

from django.conf import settings
from django.utils.translation import gettext as _

from django_retention.config import values
from django_retention.config.errors import Code, ConfigError, ConfigErrors, ModelConfigError
from django_retention.config.names import find, fold
from django_retention.config.options import SETTING_READERS, Options

# What may follow the word RETENTION in a name.
FOR_A_DICT = ("", "s", "options", "opts", "settings", "config", "conf", "policy", "policies")
SWITCHES_ON = ("enabled", "enable")
SWITCHES_OFF = ("disabled", "disable", "paused", "dry_run")
ENDINGS = {
    fold(ending): ending for ending in (*FOR_A_DICT, *SWITCHES_ON, *SWITCHES_OFF, *SETTING_READERS)
}


def check_setting_names(options: Options, errors: ConfigErrors) -> None:
    """`options` are those of `RETENTION_OPTIONS`."""
    for name in dir(settings):
        ending = _ending(name)
        if ending is None or Code.SETTING_NAME.id in settings.SILENCED_SYSTEM_CHECKS:
            continue
        with suppress(ConfigError):
            if hint := _instead(ending, getattr(settings, name), options):
                own = _('If it is your own, rename it or add "%s" to SILENCED_SYSTEM_CHECKS.')
                hint += " " + own % Code.SETTING_NAME.id
                message = _("django_retention does not read this setting.")
                errors.add(name, ModelConfigError(Code.SETTING_NAME, message, hint))


@cache
def _ending(name: str) -> str | None:
    """Which of `ENDINGS` the rest of a name spells, beside a word like RETENTION."""
    if not name.isupper() or name in {"RETENTION", "RETENTION_OPTIONS"}:
        return None
    words = name.removeprefix("DJANGO_").lower().replace("retention", "retention_").split("_")
    candidates = [word for word in words if word.startswith("r")]  # not "detention"
    if not (ours := get_close_matches("retention", candidates, n=1, cutoff=0.85)):
        return None
    words.remove(ours[0])
    close = get_close_matches("".join(words), ENDINGS, n=1, cutoff=0.85)
    return ENDINGS[close[0]] if close else None


def _instead(ending: str, value: object, options: Options) -> str | None:
    if ending not in FOR_A_DICT:
        value = dict([_as_option(ending, value, options)])
    if not isinstance(value, Mapping):
        return None
    if any(map(_is_domain, value.values())):
        in_force = _within(value, getattr(settings, "RETENTION", {}))
        return None if in_force else _("Move its policies to RETENTION.")
    differing = dict(_differing(value, options))
    return _("Put %r in RETENTION_OPTIONS.") % (differing,) if differing else None


def _as_option(ending: str, value: object, options: Options) -> tuple[str, object]:
    if ending in SWITCHES_OFF:
        return "enabled", options.enabled and not values.boolean(value)
    return ("enabled" if ending in SWITCHES_ON else ending), value


def _differing(given: Mapping[object, object], options: Options) -> Iterator[tuple[str, object]]:
    for written, value in given.items():
        with suppress(ConfigError):
            name = find(str(written), SETTING_READERS)
            if name and SETTING_READERS[name](value) not in (None, getattr(options, name)):
                yield name, value


def _is_domain(tables: object) -> bool:
    policies = tables.values() if isinstance(tables, Mapping) else ()
    return any(
        isinstance(rule, Mapping) and any(find(str(key), ["max_age", "cap"]) for key in rule)
        for policy in policies
        for rule in (policy if isinstance(policy, list | tuple) else [policy])
    )


def _within(part: object, whole: object) -> bool:
    """Whether `whole` has all that `part` says, as when it was built from it."""
    if isinstance(part, Mapping) and isinstance(whole, Mapping):
        return all(key in whole and _within(each, whole[key]) for key, each in part.items())
    return part == whole
