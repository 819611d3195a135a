"""What the strategy has to tell the user."""

from django.utils.translation import gettext as _

from django_retention.backends.postgresql.partitions.survey import Survey
from django_retention.backends.postgresql.partitions.tree import Node, State


def of_survey(survey: Survey) -> list[str]:
    notices = []
    if survey.rounded is not None and survey.is_finite(survey.rounded):
        message = _("The cutoff is rounded down to %s, the lower bound of the partition it is in.")
        notices.append(message % f"{survey.moment(survey.rounded):%Y-%m-%d %H:%M:%S %Z}")
    elif survey.rounded is not None:
        notices.append(_("The cutoff is in a partition with no lower bound, which stays whole."))
    for node in survey.waiting:
        if node.bounds and node.bounds[1] in {"MAXVALUE", "infinity"}:
            message = _("%s has no upper bound, so it never goes, and nor do its expired rows.")
            notices.append(message % node.name)
    message = _(
        "%s has our comment, but someone else detached or renamed it, so it is left alone. Drop "
        "it, or remove the comment to keep it."
    )
    notices += [message % name for name in survey.tree.disowned]
    message = _("Someone else has begun to detach %s, so it is left alone.")
    return notices + [message % node.name for node in survey.foreign]


def blocked(node: Node) -> str:
    if node.state is State.ATTACHED:
        return _("%s could not be dropped yet: another transaction is in the way.") % node.name
    message = _("%s has left its table, but another transaction is in the way. Call again.")
    return message % node.name


def would_return(node: Node) -> str:
    message = _("%s, which an earlier call detached, would be attached again. It is not counted.")
    return message % node.name
