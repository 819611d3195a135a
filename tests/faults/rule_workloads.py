"""Workloads for what a rule can say. The writer keeps a row by changing what its rule reads."""

from collections import deque

from django.db import IntegrityError
from django.utils import timezone

from tests.faults.tables.models import Basket, Customer, Line, Visit
from tests.faults.workloads import Rows


class Visits(Rows):
    model = Visit
    size = 200
    options = {"batch_size": 10}


class Listed(Visits):
    """A row that becomes an audit entry is kept for ever."""

    options = {**Visits.options, "max_age": "1mo", "counted_from": "month_end"}

    @property
    def policy(self):
        audit = {"name": "audit", "filter": {"kind": "audit"}, "max_age": "forever"}
        return [audit, {"name": "rest", **super().policy}]

    def keep(self, n):
        return Visit.objects.filter(n=n).update(kind="audit")


class Anonymized(Visits):
    """Here a row is gone once its values are."""

    options = {**Visits.options, "anonymize": {"email": "gone-{pk}", "ip": None}}

    def present(self):
        return set(Visit.objects.exclude(ip=None).values_list("n", flat=True))

    def keep(self, n):
        return Visit.objects.filter(n=n).exclude(ip=None).update(at=timezone.now())

    def check(self):
        with self.lock:
            super().check()
            rows = list(Visit.objects.all())
            assert self.made <= {row.n for row in rows}, "Rows were deleted."
            half = [row.n for row in rows if (row.ip is None) != (row.email == f"gone-{row.pk}")]
            assert not half, "Rows are half anonymised."


class Capped(Visits):
    """Only the rows that were written last have to stay."""

    count = 50
    options = {**Visits.options, "max_age": "10y", "cap": {"count": count}}

    def set_up(self):
        self._young = set()
        self._newest = deque(maxlen=self.count)
        for _ in range(self.count):
            self._became_newest(*self.add([timezone.now()]))
        self.replenish()

    def write(self, random):
        n = random.choice(self.old)
        if n not in self._young and self.keep(n):
            self._became_newest(n)

    def _became_newest(self, n):
        self._young.add(n)
        self._newest.append(n)
        self.staying = set(self._newest)

    def expired(self):
        return super().expired() - self._young


class WithCustomers(Visits):
    visits_each = 1

    def create(self, rows):
        firsts = [row.n for row in rows[:: self.visits_each]]
        Customer.objects.bulk_create(Customer(n=n, days=30) for n in firsts)
        customers = list(Customer.objects.filter(n__in=firsts).order_by("n"))
        for position, row in enumerate(rows):
            row.customer = customers[position // self.visits_each]
        super().create(rows)


class OwnAges(WithCustomers):
    options = {**Visits.options, "max_age": {"days_from": "customer__days", "at_least": "7d"}}

    def keep(self, n):
        Customer.objects.filter(n=n).update(days=9999)
        return Visit.objects.filter(n=n).exists()


class Orphans(WithCustomers):
    visits_each = 3
    options = {**Visits.options, "orphans": ["customer"]}

    def check(self):
        with self.lock:
            super().check()
            # A killed call's last commit can land between these reads.
            before = self._in_use()
            customers = set(Customer.objects.values_list("pk", flat=True))
            assert self._in_use() <= customers, "A customer went that is still in use."
            assert customers <= before, "A customer outlived its last visit."

    def _in_use(self):
        return set(Visit.objects.values_list("customer", flat=True))


class NewestChild(Rows):
    """A basket that gets a new line stays."""

    model = Basket
    size = 150
    options = {"batch_size": 10, "anchor": ["lines__at", "at"], "cascade": ["tables.Line"]}

    def create(self, rows):
        super().create(rows)
        baskets = Basket.objects.filter(n__in=[row.n for row in rows[::2]])
        Line.objects.bulk_create(Line(n=each.n, at=each.at, basket=each) for each in baskets)

    def keep(self, n):
        try:
            baskets = Basket.objects.filter(n=n)
            return [Line.objects.create(n=n, at=timezone.now(), basket=each) for each in baskets]
        except IntegrityError:
            return False
