from typing import Any

from django.apps import apps

from django_retention import register


def register_if_present(label: str, **declaration: Any) -> None:
    """Declare a model unless the installed version of its app lacks it.

    A preset that nobody asked for must never stop start-up.
    """
    try:
        model = apps.get_model(label)
    except LookupError:
        return
    register(model, **declaration)
