"""django-treebeard, whose trees hold Wagtail's pages among others. They can have no policy.

No foreign key ties a node to its parent, so deleting a row would orphan the nodes below it.
"""

from django.db.models import Model
from django.utils.translation import gettext_lazy as _

from django_retention import reserve

NODES = {"treebeard.mp_tree.MP_Node", "treebeard.ns_tree.NS_Node", "treebeard.ltree.LT_Node"}


def declare(model: type[Model]) -> None:
    if any(f"{base.__module__}.{base.__name__}" in NODES for base in model.__mro__):
        reason = _("Its rows form a tree, which only the model's own delete() keeps whole.")
        reserve(model._meta.app_label, model.__name__, reason)
