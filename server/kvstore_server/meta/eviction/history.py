"""A few pages of each recent run, so that a conversation is known when it returns, even after its eviction."""

from collections import OrderedDict
from collections.abc import Iterator

from kvstore_proto.pages.digests import DIGEST_BYTES, count_digests, slice_digests
from kvstore_server.meta.eviction.reuse_model import Run


class Landmark:
    __slots__ = ("branches", "depth", "run")

    def __init__(self, run: Run, depth: int) -> None:
        self.run = run  # the last to use this page
        self.depth = depth  # how many of that run's pages end with this one
        self.branches = 0  # requests that went on from here with new pages


class Landmarks:
    """Namespaces are not told apart: the same tokens under two models behave alike, and a mix-up costs only a guess."""

    def __init__(self) -> None:
        self._by_digest: OrderedDict[bytes, Landmark] = OrderedDict()  # least recent first

    def get(self, digest: bytes) -> Landmark | None:
        return self._by_digest.get(digest)

    def among(self, digests: bytes, start: int) -> Iterator[tuple[int, Landmark]]:
        """Those from page `start` on, each with the number of pages that end with it."""
        known = self._by_digest
        for at in range(start * DIGEST_BYTES, len(digests), DIGEST_BYTES):
            if landmark := known.get(digests[at : at + DIGEST_BYTES]):
                yield at // DIGEST_BYTES + 1, landmark

    def mark(self, digest: bytes, run: Run, depth: int) -> Landmark:
        landmark = self._by_digest.pop(digest, None) or Landmark(run, depth)
        landmark.run, landmark.depth = run, depth
        self._by_digest[digest] = landmark
        return landmark

    def mark_tail(self, digests: bytes, run: Run) -> None:
        """`digests` end the run. A returning prompt most often parts from it at or near its end."""
        pages, back = count_digests(digests), 0
        while back < min(pages, run.pages):
            self.mark(slice_digests(digests, pages - back - 1, pages - back), run, run.pages - back)
            back = 4 * back or 1

    def trim(self, most: int) -> None:
        for _ in range(min(len(self._by_digest) - most, 1024)):
            self._by_digest.popitem(last=False)
