from collections import Counter
from contextlib import contextmanager

import pytest
from django.db import transaction
from django.db.models import signals

from django_retention import PruneError, prune
from django_retention.rows import collector, receivers
from django_retention.rows.store import Store
from tests.core.helpers import ago, connected, counts, fill, left, policy, prune_root
from tests.core.test_units import ORDER_CASCADE, job_policy, jobs
from tests.testapp import models as m

pytestmark = pytest.mark.django_db(transaction=True)


@contextmanager
def listening(**options):
    heard = []

    def receiver(signal, sender, instance, using, origin, **kwargs):
        if sender._meta.app_label == "testapp":
            heard.append(("pre" if signal is signals.pre_delete else "post", sender, instance.n))

    with (
        connected(signals.pre_delete, receiver, **options),
        connected(signals.post_delete, receiver, **options),
    ):
        yield heard


def rush_order():
    order = m.RushOrder.objects.create(n=1, at=ago(90))
    order.tags.add(m.Tag.objects.create())
    m.Item.objects.create(order=order, n=2).remarks.create(n=3)
    return order


@pytest.mark.parametrize("root", [m.Order, m.RushOrder])
def test_the_signals_are_those_of_djangos_delete(root):
    with listening() as expected:
        root.objects.get(pk=rush_order().pk).delete()
    rush_order()
    with listening() as heard:
        prune(retention=policy(root, cascade=ORDER_CASCADE))
    assert Counter(heard) == Counter(expected)
    assert [when for when, *_ in heard] == ["pre"] * 4 + ["post"] * 4


def test_a_receiver_sees_the_children_and_later_the_same_instance():
    jobs(1)
    seen = []

    def before(instance, **kwargs):
        instance.steps = instance.step_set.count()

    def after(instance, origin, using, **kwargs):
        seen.append((instance.steps, m.Job.objects.count(), origin.model, using))

    with (
        connected(signals.pre_delete, before, sender=m.Job),
        connected(signals.post_delete, after, sender=m.Job),
    ):
        prune(retention=job_policy())
    assert seen == [(2, 0, m.Job, "default")]


def test_only_models_with_a_receiver_are_loaded():
    jobs(2)
    loaded = Counter()
    with (
        listening(sender=m.Step),
        connected(signals.post_init, lambda sender, **_: loaded.update([sender])),
    ):
        prune(retention=job_policy())
    assert {model: n for model, n in loaded.items() if model._meta.app_label == "testapp"} == {
        m.Step: 4
    }


@pytest.mark.parametrize(
    ("options", "arguments"), [({"signals": False}, {}), ({}, {"dry_run": True})]
)
def test_no_signals_when_switched_off_or_in_a_dry_run(options, arguments):
    fill(m.Event, 2)
    with listening() as heard:
        assert prune_root(policy(m.Event, **options), **arguments).deleted == 2
    assert heard == []


def test_a_unit_too_large_to_keep_in_memory_still_gets_every_signal(monkeypatch):
    monkeypatch.setattr(Store, "most_loaded", lambda *_args: 4)
    for module in (collector, receivers):
        monkeypatch.setattr(module, "MOST_LOADED", 5)
    jobs(2, steps=1, lines=30)
    with listening(sender=m.Line) as heard:
        prune(retention=job_policy())
    assert heard == [
        (when, m.Line, n) for n in (0, 1) for when in ("pre", "post") for _ in range(30)
    ]


def test_a_receiver_that_raises_undoes_its_batch():
    jobs(4, steps=1, lines=1)

    def receiver(instance, **kwargs):
        if instance.n == 3:
            raise ValueError("no")

    with (
        connected(signals.post_delete, receiver, sender=m.Job),
        pytest.raises(PruneError) as failure,
    ):
        prune(retention=job_policy(batch_size=2))
    assert "receiver of testapp.Job raised ValueError('no')" in str(failure.value)
    assert counts(failure.value.results) == {"line": 2, "step": 2, "job": 2}
    assert left(m.Job) == left(m.Line) == [2, 3]


def test_a_callback_that_fails_after_the_commit_is_reported_with_the_count():
    fill(m.Event, 3)

    def receiver(**kwargs):
        transaction.on_commit(lambda: 1 / 0)

    with (
        connected(signals.post_delete, receiver, sender=m.Event),
        pytest.raises(PruneError) as failure,
    ):
        prune(retention=policy(m.Event, batch_size=2))
    assert (failure.value.results[0].deleted, left(m.Event)) == (2, [2])
    assert "ZeroDivisionError" in str(failure.value)
