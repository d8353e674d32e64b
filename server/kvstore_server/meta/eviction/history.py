"""Markers on a few pages of each recent cohort, so that a conversation is recognised even after its eviction."""

from collections import OrderedDict
from collections.abc import Iterator

from kvstore_proto.pages.digests import DIGEST_BYTES, count_digests, slice_digests
from kvstore_server.meta.eviction.reuse_model import Cohort


class Marker:
    __slots__ = ("branches", "cohort", "depth")

    def __init__(self, cohort: Cohort, depth: int) -> None:
        self.cohort = cohort  # the last to use this page
        self.depth = depth  # how many of that cohort's pages end with this one
        self.branches = 0  # requests that went on from here with new pages


class History:
    """Namespaces are not told apart: the same tokens under two models behave alike, and a mix-up costs only a guess."""

    def __init__(self) -> None:
        self._by_digest: OrderedDict[bytes, Marker] = OrderedDict()  # least recent first

    def get(self, digest: bytes) -> Marker | None:
        return self._by_digest.get(digest)

    def among(self, digests: bytes, start: int) -> Iterator[tuple[int, Marker]]:
        """Those from page `start` on, each with the number of pages that end with it."""
        known = self._by_digest
        for at in range(start * DIGEST_BYTES, len(digests), DIGEST_BYTES):
            if marker := known.get(digests[at : at + DIGEST_BYTES]):
                yield at // DIGEST_BYTES + 1, marker

    def mark(self, digest: bytes, cohort: Cohort, depth: int) -> Marker:
        marker = self._by_digest.pop(digest, None) or Marker(cohort, depth)
        marker.cohort, marker.depth = cohort, depth
        self._by_digest[digest] = marker
        return marker

    def mark_tail(self, digests: bytes, cohort: Cohort) -> None:
        """`digests` end the cohort. A returning prompt most often parts from it at or near its end."""
        pages, back = count_digests(digests), 0
        while back < min(pages, cohort.pages):
            self.mark(slice_digests(digests, pages - back - 1, pages - back), cohort, cohort.pages - back)
            back = 4 * back or 1

    def trim(self, most: int) -> None:
        for _ in range(min(len(self._by_digest) - most, 1024)):
            self._by_digest.popitem(last=False)
