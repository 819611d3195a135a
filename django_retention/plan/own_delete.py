"""Refuses to lose rows whose model relies on its own `delete()`, which a prune never calls."""

from django.db.models import Model
from django.utils.translation import gettext as _

from django_retention.config.errors import Code, ConfigError
from django_retention.config.policies import Policy
from django_retention.plan.graph import Graph

# Their nodes hold paths, counts or bounds that depend on the other nodes. A treebeard adjacency
# list has only a foreign key, and is an ordinary cascade.
TREES = {
    "mptt.models.MPTTModel",
    "treebeard.ltree.LT_Node",
    "treebeard.mp_tree.MP_Node",
    "treebeard.ns_tree.NS_Node",
}
SOFT_DELETING = {"safedelete.models.SafeDeleteModel"}
# django-polymorphic's differs from Django's only under `keep_parents`.
PLAIN_DELETES = {"django.db.models.base.Model", "polymorphic.models.PolymorphicModel"}


def check_own_delete(policy: Policy, graph: Graph) -> None:
    losing = [policy.model, *(table.model for table in graph.tables if table.model)]
    if trees := [model for model in losing if _inherits(model, TREES)]:
        message = _("The rows of %s form a tree, which only its own delete() keeps whole.")
        hint = _(
            "Remove this policy and delete such rows with your own code. If a cascade reaches "
            "the tree, you can instead make that relation PROTECT or SET_NULL."
        )
        raise ConfigError(Code.OWN_DELETE, message % trees[0]._meta.label, hint)
    if policy.bypass_delete:
        return
    # Django's cascades call no child's delete() either. A subclass's rows are the policy's own.
    own = graph.root.model or policy.model
    passed_over = {
        model._meta.label
        for model in losing
        if (issubclass(model, own) and _overrides_delete(model)) or _inherits(model, SOFT_DELETING)
    }
    if passed_over:
        message = _("A prune deletes rows for good, and does not call the delete() of %s.")
        hint = _('If the rows may go without it, add "bypass_delete": True to the policy.')
        raise ConfigError(Code.OWN_DELETE, message % ", ".join(sorted(passed_over)), hint)


def own_deletes(graph: Graph) -> list[str]:
    """The labels of the models that lose rows and override `delete()`."""
    models = (table.model for table in reversed(graph.tables) if table.model)
    return [model._meta.label for model in models if _overrides_delete(model)]


def _overrides_delete(model: type[Model]) -> bool:
    return any("delete" in vars(base) and _path(base) not in PLAIN_DELETES for base in model.mro())


def _inherits(model: type[Model], bases: set[str]) -> bool:
    return not bases.isdisjoint(map(_path, model.mro()))


def _path(base: type) -> str:
    return f"{base.__module__}.{base.__name__}"
