"""Whether a model's rows are on the database that is being pruned."""

from collections.abc import Iterable

from django.conf import settings
from django.db import router
from django.db.models import Model
from django.utils.translation import gettext as _

from django_retention.config.errors import Code, ConfigError
from django_retention.plan.graph import Action, Graph

ADDRESS = ("HOST", "PORT", "NAME", "OPTIONS")


def may_live_on(model: type[Model], alias: str) -> bool:
    return router.allow_migrate_model(alias, model) or router.db_for_write(model) == alias


def other_home(model: type[Model], pruned: type[Model], alias: str) -> str | None:
    """Where the model's rows are, if not beside those of `pruned` on `alias`.

    A table of that name on `alias` proves nothing: without `allow_migrate`, each alias has one.
    """
    home = router.db_for_write(model)
    if home == alias or _address(home) == _address(alias):
        return None
    # Two models with one home both move to the alias that a policy names.
    together = home == router.db_for_write(pruned) or model._meta.auto_created
    has_table = router.allow_migrate_model(alias, model) or not model._meta.managed
    return None if together and has_table else home


def check_relations(graph: Graph, pruned: type[Model], alias: str) -> None:
    for edge in (*graph.edges, *graph.referrers):
        # A constraint that the catalogue shows is on this database, whatever the routers say.
        of_a_model = edge.field or edge.action is Action.ORPHAN
        if (
            of_a_model
            and edge.child.model
            and (home := other_home(edge.child.model, pruned, alias))
        ):
            message = _("%(field)s is on `%(home)s`, outside any transaction on `%(alias)s`.")
            hint = _("Route both models to one database, or make the relation DO_NOTHING.")
            names = {"field": edge.label, "home": home, "alias": alias}
            raise ConfigError(Code.RELATION, message % names, hint)


def check_reads(models: Iterable[type[Model]], pruned: type[Model], alias: str) -> None:
    for model in models:
        if home := other_home(model, pruned, alias):
            message = _("Which rows stay depends on %(model)s, which is on `%(home)s`.")
            hint = _("Route it to `%s`, or compare the row's own fields with plain values.")
            names = {"model": model._meta.label, "home": home}
            raise ConfigError(Code.FILTER, message % names, hint % alias)


def _address(alias: str) -> list[object]:
    return [settings.DATABASES[alias].get(name) for name in ADDRESS]
