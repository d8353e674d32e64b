"""Finds the pages that have gone unused for `page_ttl_s`. Using a page counts as using those before it.

A node expires its own parts while the service is silent, and tells the next service how old they are. So nodes hear of
uses too, but seldom: what they know is a little too old, which can shorten a page's life and never extends it.
"""

import math
from itertools import count

from sortedcontainers import SortedList

from kvstore_proto.pages.digests import slice_digests
from kvstore_server.meta.directory.nodes import Nodes
from kvstore_server.meta.directory.span import Span

_RENEWALS_A_LIFETIME = 8

_Entry = tuple[float, int, Span]


class Expiry:
    def __init__(self, nodes: Nodes, ttl_s: float) -> None:
        self.ttl_s = ttl_s
        self.is_on = ttl_s < math.inf
        self._nodes = nodes
        self._ticks = count()
        # The leaves that can go, by their last use when they were entered. A later use is noticed once they are due.
        self._leaves: SortedList[_Entry] = SortedList()
        self._entries: dict[Span, _Entry] = {}

    def enter(self, leaf: Span) -> None:
        if self.is_on:
            entry = self._entries[leaf] = leaf.touched_at, next(self._ticks), leaf
            self._leaves.add(entry)

    def withdraw(self, span: Span) -> None:
        if entry := self._entries.pop(span, None):
            self._leaves.remove(entry)

    def next_due(self, now: float) -> Span | None:
        """A leaf whose time has come, unless it has been used since: ask `is_expired`."""
        return self._leaves[0][2] if self._leaves and self._leaves[0][0] + self.ttl_s <= now else None

    def is_expired(self, leaf: Span, now: float) -> bool:
        """If it is not, it gets its true place in the order."""
        if leaf.touched_at + self.ttl_s <= now:
            return True
        self.withdraw(leaf)
        self.enter(leaf)
        return False

    def renew(self, span: Span, now: float) -> None:
        """Tells the span's holders that it has just been used, unless they heard so lately."""
        if now - span.renewed_at < self.ttl_s / _RENEWALS_A_LIFETIME:
            return
        span.renewed_at = now
        for part, column in span.columns.items():
            for numbers, start, stop in column.runs(0, span.pages):
                parts = span.tree.parts_message(part, slice_digests(span.digests, start, stop))
                for number in numbers:
                    self._nodes.queue_renewal(self._nodes.by_number[number], parts)
