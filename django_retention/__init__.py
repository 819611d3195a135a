"""Stops growth tables from growing forever."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from django_retention.config.registry import Companion, register, reserve
from django_retention.config.types import Retention, RetentionOptions, RetentionPolicy

if TYPE_CHECKING:
    from django_retention.api import aprune, prune
    from django_retention.results import PruneError, PruneResult
    from django_retention.upcoming import expiring

__all__ = [
    "Companion",
    "PruneError",
    "PruneResult",
    "Retention",
    "RetentionOptions",
    "RetentionPolicy",
    "aprune",
    "expiring",
    "prune",
    "register",
    "reserve",
]

# Loaded on first use: settings files and Django's start-up import this package too.
_LAZY = {
    "prune": "api",
    "aprune": "api",
    "expiring": "upcoming",
    "PruneError": "results",
    "PruneResult": "results",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(name)
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
