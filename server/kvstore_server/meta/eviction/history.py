"""Markers on a few pages of each recent cohort, so that a conversation is recognised even after its eviction."""

from collections import deque

from kvstore_proto import native
from kvstore_proto.pages.digests import DIGEST_BYTES, count_digests
from kvstore_server.meta.eviction.reuse_model import Cohort

_MOST_TRIMMED, _MARKS_A_MARKER = 1024, 4


class Marker:
    __slots__ = ("branches", "cohort", "depth", "digests", "marks")

    def __init__(self, digest: bytes, cohort: Cohort, depth: int) -> None:
        self.digests = digest  # The index takes a marker for a span of one page.
        self.cohort = cohort  # the last to use this page
        self.depth = depth  # how many of that cohort's pages end with this one
        self.branches = 0  # requests that went on from here with new pages
        self.marks = 0  # how often it stands in the order


class History:
    """Namespaces are not told apart: the same tokens under two models behave alike, and a mix-up costs only a guess."""

    def __init__(self) -> None:
        self._index: native.Index[Marker] = native.Index()
        # Each marking, the oldest first. An OrderedDict of this size would stop the service whenever it was rebuilt.
        self._order: deque[Marker] = deque()
        self.get = self._index.get

    def among(self, digests: bytes, start: int) -> list[tuple[int, Marker]]:
        """Those from page `start` on, each with the number of pages that end with it."""
        return [(page + 1, marker) for marker, _, page, _ in self._index.matches(digests, start) if marker]

    def mark(self, digest: bytes, cohort: Cohort, depth: int) -> Marker:
        if marker := self.get(digest):
            marker.cohort, marker.depth = cohort, depth
        else:
            self._index.add(digest, marker := Marker(digest, cohort, depth))
        marker.marks += 1
        self._order.append(marker)
        return marker

    def mark_tail(self, digests: bytes, cohort: Cohort) -> None:
        """`digests` end the cohort. A returning prompt most often parts from it at or near its end."""
        most, back = min(count_digests(digests), cohort.pages), 0
        while back < most:
            end = len(digests) - back * DIGEST_BYTES
            self.mark(digests[end - DIGEST_BYTES : end], cohort, cohort.pages - back)
            back = 4 * back or 1

    def trim(self, most: int) -> None:
        """Forgets the least recent beyond that many, and those that many more markings have passed over."""
        order, excess, gone = self._order, len(self._index) - most, []
        for _ in range(_MOST_TRIMMED):
            if excess <= 0 and len(order) <= _MARKS_A_MARKER * most:
                break
            (marker := order.popleft()).marks -= 1
            if not marker.marks:
                gone.append(marker.digests)
                excess -= 1
        self._index.remove(b"".join(gone))
