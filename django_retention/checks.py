"""What can be known to be wrong without a query, for start-up and the system checks."""

from typing import Any

from django.core.checks import CheckMessage, Error

from django_retention.config.faults import Faults
from django_retention.config.settings import read_options, read_policies
from django_retention.plan.relations import build_graph


def find_faults() -> Faults:
    faults = Faults()
    for policy in read_policies(faults):
        with faults.at(policy.path):
            build_graph(policy)
    read_options(faults)
    return faults


def check_settings(**_kwargs: Any) -> list[CheckMessage]:
    from django_retention.backends import backend_for

    faults = find_faults()
    for policy in read_policies(Faults()):
        with faults.at(policy.path):
            backend_for(policy.alias)
    return [
        Error(
            fault.refusal.message, hint=fault.refusal.hint, obj=fault.path, id=fault.refusal.code.id
        )
        for fault in faults
    ]
