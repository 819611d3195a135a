"""Models whose delete() keeps rows or structure, from the packages that have them."""

import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db import connection

from django_retention import prune, register
from django_retention.checks import check_start_up
from tests.core.conftest import clean_slate  # noqa: F401
from tests.presets.helpers import ago, column
from tests.presets.library import models as m

pytestmark = [pytest.mark.django_db, pytest.mark.databases("sqlite", "postgresql")]


def policy(model, **options):
    return {"library": {model.__name__: {"max_age": "30d", "anchor": "at", **options}}}


@pytest.mark.parametrize(
    ("root", "cascade", "model"),
    [
        (m.Receipt, [], m.Receipt),
        (m.Reservation, [], m.Reservation),
        (m.Loan, [], m.OverdueLoan),
        (m.Till, ["library.Receipt"], m.Receipt),
    ],
)
def test_it_is_refused_until_the_policy_bypasses_it(settings, root, cascade, model):
    for days in (99, 1):
        owner = {"till": m.Till.objects.create(at=ago(days))} if root is m.Till else {}
        young = model.objects.create(at=ago(days), **owner)
    settings.RETENTION = policy(root, cascade=cascade)
    check_start_up()
    (error,) = checks.run_checks(tags=["retention"])
    assert (error.id, model._meta.label in error.msg) == ("django_retention.E015", True)
    with pytest.raises(ImproperlyConfigured, match='"bypass_delete": True'):
        prune()
    assert len(column(model)) == 2

    settings.RETENTION = policy(root, cascade=cascade, bypass_delete=True)
    prune()
    assert column(model) == {young.pk}


def test_a_cascade_passes_over_an_ordinary_delete_as_djangos_does():
    m.Reservation.objects.create(at=ago(1), queue=m.Queue.objects.create(at=ago(99)))
    prune(retention=policy(m.Queue, cascade=["library.Reservation"]))
    assert column(m.Reservation) == set()


def test_a_declaration_can_bypass_it_and_a_policy_has_the_last_word():
    register(m.Reservation, anchor="at", bypass_delete=True)
    m.Reservation.objects.create(at=ago(99))
    with pytest.raises(ImproperlyConfigured, match="E015"):
        prune(retention=policy(m.Reservation, bypass_delete="no"))
    assert prune(retention=policy(m.Reservation))[-1].deleted == 1


@pytest.mark.parametrize("root", [m.Post, m.Genre, m.Section, m.Forum])
@pytest.mark.parametrize("declared", [False, True])
def test_a_tree_is_always_refused(settings, root, declared):
    cascade = ["library.Post"] if declared and root in {m.Post, m.Forum} else []
    settings.RETENTION = policy(root, cascade=cascade, bypass_delete=declared)
    check_start_up()
    with pytest.raises(ImproperlyConfigured, match=r"E015.* form a tree"):
        prune()


def test_a_tree_behind_a_cascade_that_only_the_database_knows():
    with connection.cursor() as cursor:
        cursor.execute(
            "ALTER TABLE library_genre "
            "ADD COLUMN loan bigint REFERENCES library_loan (id) ON DELETE CASCADE"
        )
    loan = m.Loan.objects.create(at=ago(99))
    for cascade in ([], ["library.Genre"], ["table:library_genre"]):
        with pytest.raises(ImproperlyConfigured, match=r"library\.Genre form a tree"):
            prune(retention=policy(m.Loan, cascade=cascade, bypass_delete=True))
    assert column(m.Loan) == {loan.pk}
