"""Least recently used, tail first."""

from collections.abc import Sequence
from itertools import count

from sortedcontainers import SortedList

from kvstore_server.meta.directory.policy import Access
from kvstore_server.meta.directory.span import Span


class Lru:
    """`span.cohort` is the tick of its last use, and `span.queued` its entry among the leaves."""

    def __init__(self) -> None:
        self.latest_cohort = 0
        self._ticks = count()
        self._leaves: SortedList[tuple[int, int, Span]] = SortedList()

    def asked(self, access: Access, path: Sequence[Span]) -> None:
        self.used(path)

    def used(self, path: Sequence[Span]) -> None:
        # Pages put without a prefix form separate chains. Of those in one path, the later goes first.
        tick = self.latest_cohort = next(self._ticks)
        for span in reversed(path):
            span.cohort = tick
            if span.queued:
                self.withdrawn(span)
                self.exposed(span)
            if span.parent is None:
                tick = next(self._ticks)

    written = used

    def adopted(self, span: Span) -> None:
        pass

    def recovered(self, span: Span) -> None:
        self.used([span])

    def exposed(self, leaf: Span) -> None:
        leaf.queued = leaf.cohort, next(self._ticks), leaf
        self._leaves.add(leaf.queued)

    def withdrawn(self, span: Span) -> None:
        self._leaves.remove(span.queued)
        span.queued = None

    def victim(self) -> Span | None:
        return self._leaves[0][2] if self._leaves else None

    def kind_of(self, cohort: int) -> int:
        return 0

    def worth(self, cohort: int) -> tuple[float, ...]:
        return (cohort,)

    def resize(self, capacity_pages: float) -> None:
        pass
