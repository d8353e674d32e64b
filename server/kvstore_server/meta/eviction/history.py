"""Markers on a few pages of each recent cohort, so that a conversation is recognised even after its eviction."""

from collections import OrderedDict

from kvstore_proto import native
from kvstore_proto.pages.digests import DIGEST_BYTES, count_digests
from kvstore_server.meta.eviction.reuse_model import Cohort


class Marker:
    __slots__ = ("branches", "cohort", "depth", "digests")

    def __init__(self, digest: bytes, cohort: Cohort, depth: int) -> None:
        self.digests = digest  # The index takes a marker for a span of one page.
        self.cohort = cohort  # the last to use this page
        self.depth = depth  # how many of that cohort's pages end with this one
        self.branches = 0  # requests that went on from here with new pages


class History:
    """Namespaces are not told apart: the same tokens under two models behave alike, and a mix-up costs only a guess."""

    def __init__(self) -> None:
        self._index: native.Index[Marker] = native.Index()
        self._markers: OrderedDict[Marker, None] = OrderedDict()  # least recent first
        self.get = self._index.get

    def among(self, digests: bytes, start: int) -> list[tuple[int, Marker]]:
        """Those from page `start` on, each with the number of pages that end with it."""
        return [(page + 1, marker) for marker, _, page, _ in self._index.matches(digests, start) if marker]

    def mark(self, digest: bytes, cohort: Cohort, depth: int) -> Marker:
        if marker := self.get(digest):
            marker.cohort, marker.depth = cohort, depth
            self._markers.move_to_end(marker)
        else:
            self._index.add(digest, marker := Marker(digest, cohort, depth))
            self._markers[marker] = None
        return marker

    def mark_tail(self, digests: bytes, cohort: Cohort) -> None:
        """`digests` end the cohort. A returning prompt most often parts from it at or near its end."""
        most, back = min(count_digests(digests), cohort.pages), 0
        while back < most:
            end = len(digests) - back * DIGEST_BYTES
            self.mark(digests[end - DIGEST_BYTES : end], cohort, cohort.pages - back)
            back = 4 * back or 1

    def trim(self, most: int) -> None:
        oldest = [self._markers.popitem(last=False)[0] for _ in range(min(len(self._markers) - most, 1024))]
        self._index.remove(b"".join([marker.digests for marker in oldest]))
