"""Runs requests through a real store with a pretend node, and through the best policy there could be."""

import heapq
from array import array
from collections.abc import Sequence

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net.wire import GRANULE_BYTES
from kvstore_proto.pages.digests import DIGEST_BYTES, NO_DIGEST, count_digests, slice_digests
from kvstore_proto.pages.epochs import Epochs
from kvstore_proto.pages.holders import ALREADY_STORED, NOBODY, leading, presence, ranges
from kvstore_proto.pages.names import Namespace, Part
from kvstore_server.meta.core.store import Room, Store
from kvstore_server.meta.eviction.registry import make_policy

_NAMESPACE = Namespace("replay").encoded
_PART = Part().encoded
_SIZE = array("I", [GRANULE_BYTES]).tobytes()


class Simulation:
    def __init__(self, policy: str, capacity_pages: int) -> None:
        self.store = Store(make_policy(policy), Room(), Epochs(), 0.0)
        node = pb.NodeInfo(incarnation=1, capacity_bytes=capacity_pages * GRANULE_BYTES)
        self._node = self.store.register(pb.Register(node=node), 0.0)
        self.store.report(self._node, pb.Report(sequence=1, synced=True), 0.0)

    def serve(self, digests: bytes, start: int = 0) -> int:
        """Looks up the pages from `start` (the engine has those before) and writes what missed. Returns the hits."""
        store = self.store
        asked, ancestor = digests[start * DIGEST_BYTES :], slice_digests(digests, max(start - 1, 0), start)
        found, keep_books = store.lookup(
            pb.Lookup(namespace=_NAMESPACE, digests=asked, parts=[_PART], ancestor=ancestor), 0
        )
        keep_books()
        hit_pages = leading(presence(found.holders[0]))
        if missed := asked[hit_pages * DIGEST_BYTES :]:
            self._put(missed, slice_digests(digests, max(start + hit_pages - 1, 0), start + hit_pages))
        while store.tidy(0):
            pass
        store.orders(self._node)
        return hit_pages

    def _put(self, digests: bytes, parent: bytes) -> None:
        parents = (parent or NO_DIGEST) + digests
        write = pb.Write(part=_PART, digests=digests, sizes=_SIZE * count_digests(digests))
        placed = self.store.place(pb.Place(namespace=_NAMESPACE, writes=[write], parent=parent), 0)
        stored = [
            pb.Parts(
                namespace=_NAMESPACE,
                part=_PART,
                digests=slice_digests(digests, start, stop),
                parents=slice_digests(parents, start, stop),
                sizes=_SIZE * (stop - start),
            )
            for number, start, stop in ranges(placed.holders[0])
            if number not in (NOBODY, ALREADY_STORED)
        ]
        self.store.report(
            self._node, pb.Report(sequence=self._node.sequence + 1, stored=stored, ticket=placed.ticket), 0
        )


def optimal_hits(requests: Sequence[Sequence[int]], capacity_pages: int) -> int:
    """Belady's rule, which knows the future: the page needed last goes first, and of those the deepest."""
    upcoming: dict[int, int] = {}
    next_uses = []
    for index in reversed(range(len(requests))):
        next_uses.append([upcoming.get(page) for page in requests[index]])
        upcoming.update(dict.fromkeys(requests[index], index))
    stored: dict[int, int] = {}
    farthest: list[tuple[int, int, int]] = []
    hits = 0
    for pages, uses in zip(requests, reversed(next_uses)):
        for depth, (page, use) in enumerate(zip(pages, uses)):
            hits += stored.pop(page, None) is not None
            if use is not None:
                stored[page] = use
                heapq.heappush(farthest, (-use, -depth, page))
        while len(stored) > capacity_pages:
            negated_use, _, page = heapq.heappop(farthest)
            if stored.get(page) == -negated_use:
                del stored[page]
    return hits
