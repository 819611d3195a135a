"""Things that must stay together."""

from collections.abc import Hashable


class DisjointSets:
    """Disjoint sets. Whatever was never joined is alone."""

    def __init__(self) -> None:
        self._above: dict[Hashable, Hashable] = {}

    def join(self, member: Hashable, other: Hashable) -> None:
        if (leader := self.leader(member)) != (new := self.leader(other)):
            self._above[leader] = new

    def leader(self, member: Hashable) -> Hashable:
        above = self._above
        while member in above:
            step = above[member]
            above[member] = member = above.get(step, step)
        return member
