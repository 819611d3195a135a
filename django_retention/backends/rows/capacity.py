"""How many parents one transaction can take, learnt from the batches that were undone."""

from django.utils.translation import gettext as _

from django_retention.backends.rows.store import Key

# So many parents in a row that are each too large mean a limit that no batch can meet.
MOST_TOO_LARGE_IN_A_ROW = 20
# Running into the database's limit costs a whole timeout, so the size creeps back up.
RECOVERY = 1.02


class Capacity:
    def __init__(self, most: int) -> None:
        self.parents = self._most = most
        self._ceiling = float(most)
        self._too_large_in_a_row = 0
        self.too_large: set[Key] = set()  # parents that no transaction can take

    def grow(self, fitting: float) -> None:
        """After a batch that went, from which it seems that `fitting` parents would."""
        self._too_large_in_a_row = 0
        self._ceiling = min(self._ceiling * RECOVERY, self._most)
        self.parents = int(max(1, min(fitting, 2 * self.parents, self._ceiling)))

    def shrink(self, parents: int, *, lasting: bool) -> None:
        self.parents = max(parents, 1)
        if lasting:
            self._ceiling = self.parents

    def pass_over(self, key: Key) -> bool:
        """False if it is not this parent that is at fault."""
        self.too_large.add(key)
        self._ceiling = self._most
        self._too_large_in_a_row += 1
        return self._too_large_in_a_row < MOST_TOO_LARGE_IN_A_ROW


def too_large_label() -> str:
    return _("too large for the database's limits")
