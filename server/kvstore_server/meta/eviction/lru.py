"""Least recently used, tail first."""

import heapq
from collections.abc import Sequence
from itertools import count

from kvstore_server.meta.directory.policy import Access
from kvstore_server.meta.directory.span import Span


class Lru:
    """`span.cohort` is the tick of its last use. A leaf has one entry in the heap, which may be older than that."""

    def __init__(self) -> None:
        self.latest_cohort = 0
        self._ticks = count()
        self._leaves: list[tuple[int, int, Span]] = []
        self._compact_above = 1024

    def asked(self, access: Access, path: Sequence[Span]) -> None:
        self.used(path)

    def used(self, path: Sequence[Span]) -> None:
        # Pages put without a prefix form separate chains. Of those in one path, the later goes first.
        tick = self.latest_cohort = next(self._ticks)
        for span in reversed(path):
            span.cohort = tick
            if span.parent is None:
                tick = next(self._ticks)

    written = used

    def adopted(self, span: Span) -> None:
        pass

    def recovered(self, span: Span) -> None:
        self.used([span])

    def exposed(self, leaf: Span) -> None:
        if not leaf.queued:
            leaf.queued = True
            heapq.heappush(self._leaves, self._entry(leaf))

    def victim(self) -> Span | None:
        while self._leaves:
            tick, _, span = self._leaves[0]
            if not span.is_leaf:
                span.queued = False
                heapq.heappop(self._leaves)
            elif tick != span.cohort:
                heapq.heapreplace(self._leaves, self._entry(span))
            else:
                return span
        return None

    def kind_of(self, cohort: int) -> int:
        return 0

    def worth(self, cohort: int) -> tuple[float, ...]:
        return (cohort,)

    def maintain(self, capacity_pages: float) -> None:
        if len(self._leaves) > self._compact_above:
            self._leaves = [entry for entry in self._leaves if entry[2].digests]
            heapq.heapify(self._leaves)
            self._compact_above = 2 * len(self._leaves) + 1024

    def _entry(self, span: Span) -> tuple[int, int, Span]:
        return span.cohort, next(self._ticks), span
