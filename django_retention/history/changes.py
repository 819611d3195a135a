"""Lets runners remember holds and controls for a moment, and still miss none that matters."""

# A query before every batch would slow the fast path by several percent. So a runner reads the
# holds at most this often, and whoever places one during a run waits that long instead.
HOLDS_FRESH_SECONDS = 0.2


class Changes:
    """Tells the runners of this process at once, even inside a test's transaction."""

    def __init__(self) -> None:
        self.latest = object()

    def note(self) -> None:
        self.latest = object()


changes = Changes()
