from dataclasses import replace

from django_retention import prune
from django_retention.models import Hold


def rules(model, *listed, **options):
    """One rule from the options, or a list. Each has the anchor `at` unless it says otherwise."""
    listed = [{"anchor": "at", **rule} for rule in listed]
    return {"rules": {model.__name__: listed or {"anchor": "at", "max_age": "30d", **options}}}


def together(*policies):
    return {"rules": {key: rule for each in policies for key, rule in each["rules"].items()}}


def foretold(**arguments):
    """A call, after a dry run that must give the same counts."""

    def counts(results):
        return [replace(each, cutoff=None, notices=()) for each in results]

    dry, results = prune(dry_run=True, **arguments), prune(**arguments)
    assert counts(dry) == counts(results)
    return results


def hold(model, **match):
    return Hold.objects.create(model=model._meta.label, match=match, reason="A dispute")
