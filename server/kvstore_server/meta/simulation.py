"""Runs requests through the real core with one simulated node, and through the best policy there could be."""

import heapq
from array import array
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net.control import accepted
from kvstore_proto.net.wire import GRANULE_BYTES
from kvstore_proto.pages.digests import DIGEST_BYTES, NO_DIGEST, count_digests, slice_digests
from kvstore_proto.pages.epochs import Epochs
from kvstore_proto.pages.holders import ALREADY_STORED, NOBODY, ranges
from kvstore_proto.pages.names import Namespace, Part
from kvstore_server.meta.core import Config, Core
from kvstore_server.meta.events import Event, LookedUp
from kvstore_server.meta.messages import Input, MaintenanceDue, Message, Send, Signal

_NAMESPACE = Namespace("replay").encoded
_PART = Part().encoded
_SIZE = array("I", [GRANULE_BYTES]).tobytes()


class Simulation:
    def __init__(self, policy: str, capacity_pages: int) -> None:
        self.core = Core(Config(policy), Epochs(), 0.0)
        self.on_event: Callable[[Event], None] = lambda event: None
        self.now = 0.0
        self._sequences = count(1)
        node = pb.NodeInfo(incarnation=1, capacity_bytes=capacity_pages * GRANULE_BYTES)
        self._handle("node", pb.Request(register=pb.Register(node=node)))
        self.report(synced=True)

    def serve(self, digests: bytes, start: int = 0) -> int:
        """Looks up the pages from `start` (the engine has those before) and writes what missed. Returns the hits."""
        asked, ancestor = digests[start * DIGEST_BYTES :], slice_digests(digests, max(start - 1, 0), start)
        lookup = pb.Lookup(namespace=_NAMESPACE, digests=asked, parts=[_PART], ancestor=ancestor)
        outputs = self._handle("client", pb.Request(lookup=lookup))
        hit_pages = sum(event.hit_pages for event in outputs if isinstance(event, LookedUp))
        if missed := asked[hit_pages * DIGEST_BYTES :]:
            self._put(missed, slice_digests(digests, max(start + hit_pages - 1, 0), start + hit_pages))
        while any(isinstance(output, MaintenanceDue) for output in self._handle(None, Signal.MAINTAIN)):
            pass
        return hit_pages

    def parts(self, digests: bytes, **fields: Any) -> pb.Parts:
        return pb.Parts(namespace=_NAMESPACE, part=_PART, digests=digests, **fields)

    def report(self, **fields: Any) -> pb.Orders:
        outputs = self._handle("node", pb.Request(report=pb.Report(sequence=next(self._sequences), **fields)))
        return [output.reply.orders for output in outputs if isinstance(output, Send)][-1]

    def note_stored(self, parts: pb.Parts) -> None:
        """The node has stored these. It is for a subclass that has a disk."""

    def _handle(self, peer: str | None, request: Input) -> list[Message | Event]:
        outputs = list(self.core.handle(peer, request, self.now))
        for output in outputs:
            if isinstance(output, Send):
                accepted(output.reply)
            elif not isinstance(output, Message):
                self.on_event(output)
        return outputs

    def _put(self, digests: bytes, parent: bytes) -> None:
        parents = (parent or NO_DIGEST) + digests
        write = pb.Write(part=_PART, digests=digests, sizes=_SIZE * count_digests(digests))
        request = pb.Request(place=pb.Place(namespace=_NAMESPACE, writes=[write], parent=parent, can_wait=True))
        placed = pb.Placed(ask_again_ms=1)
        while placed.ask_again_ms:
            outputs = self._handle("client", request)
            placed = next(sent.reply.placed for sent in outputs if isinstance(sent, Send) and sent.peer == "client")
        stored = [
            self.parts(
                slice_digests(digests, start, stop),
                parents=slice_digests(parents, start, stop),
                sizes=_SIZE * (stop - start),
            )
            for number, start, stop in ranges(placed.holders[0])
            if number not in (NOBODY, ALREADY_STORED)
        ]
        self.report(stored=stored, ticket=placed.ticket)
        for parts in stored:
            self.note_stored(parts)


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
