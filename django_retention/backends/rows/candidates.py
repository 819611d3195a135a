"""The expired rows that are next in line, pass after pass, until a pass deletes nothing."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from django_retention.backends.base import Outlook
from django_retention.backends.rows.store import Key, Span, Store
from django_retention.backends.rows.walk import Walk

SMALLEST_READ = 1000  # so that a small bound does not slow the search through protected rows

Screen = Callable[[Sequence[Key]], tuple[list[Key], Mapping[Key, str]]]


class Candidates:
    """The last pass proves that nothing is left: rows arrive behind a cursor, and rows get free."""

    def __init__(self, store: Store, *, repeats: bool, walk: Walk | None = None) -> None:
        self.store = store
        self._repeats = repeats
        self._skipped_before: Counter[str] = Counter()
        self._idle_passes = 0
        self._start_pass()
        self._walk = walk

    def _start_pass(self) -> None:
        self._walk = None
        self._span: tuple[Span, int] | None = None
        self._keys: deque[Key] = deque()
        self._skipped: Counter[str] = Counter()
        self._deleted = self._missed = self._locked = False

    @property
    def skipped(self) -> Counter[str]:
        return max(self._skipped, self._skipped_before, key=Counter.total)

    def look(self, limit: int, *, spans: bool, screen: Screen) -> Outlook:
        walk = self._walk = self._walk or Walk(indexed=self.store.indexed)
        if self._span and not (spans and self._span[1] <= limit):
            self._return_span()
        if not self._has_batch(walk, limit, spans=spans) and not walk.ended:
            if spans and (span := walk.next_span(self.store, limit)):
                self._span = span, limit
            else:
                self._read_keys(walk, limit, screen)
        if self._has_batch(walk, limit, spans=spans):
            return Outlook.READY
        return self._end_pass() if walk.ended else Outlook.SEARCHING

    def take_span(self, limit: int) -> Span | None:
        if self._span and self._span[1] > limit:
            self._return_span()
        span, self._span = self._span, None
        return span and span[0]

    def take_keys(self, limit: int) -> list[Key]:
        taken = (self._keys.popleft() for _ in range(min(limit, len(self._keys))))
        return list(dict.fromkeys(taken))  # a row that was set free may be met by the walk too

    def set_free(self, keys: Sequence[Key], kept_by: str) -> None:
        """Rows that need not wait for the next pass, which would make a chain quadratic."""
        self._keys.extend(keys)
        self._skipped -= Counter({kept_by: len(keys)})

    def give_back(self, rows: Span | Sequence[Key]) -> None:
        if not isinstance(rows, Span):
            self._keys.extendleft(reversed(rows))
        elif self._walk:
            self._walk.give_back(rows)

    def note(
        self,
        *,
        deleted: int = 0,
        skipped: Iterable[str] = (),
        locked: int = 0,
        missed: int = 0,
    ) -> None:
        self._skipped.update(skipped)
        self._deleted |= deleted > 0
        self._locked |= locked > 0
        self._missed |= locked + missed > 0

    def rewind(self) -> None:
        self._skipped_before = self.skipped
        self._idle_passes = 0
        self._start_pass()

    def _has_batch(self, walk: Walk, limit: int, *, spans: bool) -> bool:
        enough = 1 if walk.ended or (spans and not walk.in_key_order) else limit
        return self._span is not None or len(self._keys) >= enough

    def _read_keys(self, walk: Walk, limit: int, screen: Screen) -> None:
        keys = walk.next_keys(self.store, max(limit, SMALLEST_READ))
        try:
            free, kept = screen(keys)
        except BaseException:
            walk.give_back_keys(keys)
            raise
        self._keys.extend(free)
        self._skipped.update(kept.values())

    def _return_span(self) -> None:
        if self._span:
            self.give_back(self._span[0])
            self._span = None

    def _end_pass(self) -> Outlook:
        self._skipped_before = self._skipped
        self._idle_passes = 0 if self._deleted else self._idle_passes + 1
        # A row that was locked, or that moved, gets a second chance.
        if self._repeats and (self._deleted or (self._missed and self._idle_passes == 1)):
            self._start_pass()
            return Outlook.SEARCHING
        return Outlook.LOCKED if self._locked else Outlook.FINISHED
