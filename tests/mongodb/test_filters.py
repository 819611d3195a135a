"""A filter means what it means in SQL, or is refused."""

from decimal import Decimal

import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.db.models import Exists, F, OuterRef, Q
from django.db.models.functions import Now

from django_retention import prune
from tests.core.helpers import ago, fill, left, policy
from tests.core.test_units import job_policy
from tests.mongodb.documents.models import Origin, Visit
from tests.mongodb.helpers import collection, numbers
from tests.testapp import models as m

pytestmark = pytest.mark.django_db(transaction=True)

NOTES = ["done", "Done", "done\n", "d.ne", "undone", "$note", None]
MISSING = len(NOTES)


def visits(source):
    return {"documents": {"Visit": {"max_age": "30d", "anchor": "at", "filter": source}}}


@pytest.mark.parametrize(
    ("source", "deleted"),
    [
        (Q(note="done"), [0]),
        (Q(note="$note"), [5]),
        (Q(note__iexact="DONE"), [0, 1]),
        (Q(note__contains="d.n"), [3]),
        (Q(note__icontains="DON"), [0, 1, 2, 4]),
        (Q(note__startswith="done"), [0, 2]),
        (Q(note__endswith="done"), [0, 4]),
        (Q(note__contains="\0"), []),
        (Q(note__iregex="^d.ne$") & Q(n__lt=2), [0, 1]),
        (Q(note__in=["done", None]), [0]),
        (Q(note__in={"done", "Done"}), [0, 1]),
        (Q(note__lt="a"), [1, 5]),
        (Q(note=None), [6, MISSING]),
        (Q(note__isnull=False), [0, 1, 2, 3, 4, 5]),
        (~Q(note__icontains="ne"), [5, 6, MISSING]),
        (~(Q(n__range=(1, 5)) | Q(note="done")), [6, MISSING]),
        (Q(n__range=(5, None)), []),
        (Q(n__in=[]) | Q(n=3), [3]),
        (Q(price__gte=Decimal("5.5")), [5, 6]),
        (Q(data__level__gt=4), [5, 6]),
        (Q(data__level=2), [2]),
        (Q(origin__country="C1"), [1]),
    ],
    ids=str,
)
def test_lookups(source, deleted):
    for n, note in enumerate(NOTES):
        more = {
            "data": {"level": n},
            "origin": Origin(country=f"C{n}"),
            "price": n + Decimal("0.5"),
        }
        Visit.objects.create(n=n, at=ago(90), note=note, **more)
    collection(Visit).insert_one({"n": MISSING, "at": ago(90)})
    prune(retention=visits(source))
    assert numbers(Visit) == sorted(set(range(MISSING + 1)) - set(deleted))


def test_a_foreign_keys_own_value():
    first, _second = fill(m.Job, 2)
    m.Job.objects.filter(n=0).update(owner=m.Owner.objects.create())
    first.refresh_from_db()
    prune(retention=job_policy(filter={"owner": str(first.owner_id)}))
    assert left(m.Job) == [1]
    prune(retention=job_policy(filter={"owner__isnull": True}))
    assert left(m.Job) == []


@pytest.mark.parametrize(
    "source",
    [
        Q(owner__active=False),
        ~Q(Exists(m.Step.objects.filter(job=OuterRef("pk")))),
        Q(owner__in=m.Owner.objects.all()),
        Q(n__gt=F("n")),
        Q(n__in=[1, F("n")]),
        Q(at__lt=Now()),
        Q(at__month=3),
        Q(n=0) ^ Q(n=1),
    ],
    ids=range(8),
)
def test_what_a_delete_cannot_recheck_is_refused(settings, source):
    fill(m.Job, 1)
    settings.RETENTION = job_policy(filter=source)
    assert [message.id for message in checks.run_checks(tags=["retention"])] == [
        "django_retention.E008"
    ]
    with pytest.raises(ImproperlyConfigured, match="cannot check this condition exactly"):
        prune()
    assert left(m.Job) == [0]


def test_an_inherited_anchor_is_refused():
    with pytest.raises(ImproperlyConfigured, match=r"Give the policy to testapp\.Animal"):
        prune(retention=policy(m.Cat))
