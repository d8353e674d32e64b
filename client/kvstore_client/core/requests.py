"""A node request is the pages of one part that go to or come from one node. A round is requests that run at once."""

import math
from array import array
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from kvstore_client.core.batch import PageRange
from kvstore_client.core.nodes import Node
from kvstore_proto.limits import MAX_NODE_REQUEST_PAGES, most_reserved_bytes
from kvstore_proto.net import wire
from kvstore_proto.net.wire import Status
from kvstore_proto.pages.digests import slice_digests

MAX_ROUND_REQUESTS = 32  # Each takes a connection and a thread.
_MIN_STREAM_BYTES = 16 << 20
_IS_DONE = bytes(status in (Status.OK, Status.PRESENT) for status in range(256))


class NodeRequest:
    def __init__(self, node: Node, namespace: bytes, epoch: int, ranges: list[PageRange]) -> None:
        self.node = node
        self.namespace = namespace
        self.epoch = epoch
        self.ranges = ranges
        self.part = ranges[0].job.part
        self.statuses = b""  # one for each page, once the request has run
        self.needs_tcp = False  # It has failed over RDMA.
        self.digests = b"".join([slice_digests(job.digests, start, stop) for job, start, stop in ranges])
        self.page_sizes = array("I", b"".join([job.page_sizes[start:stop] for job, start, stop in ranges]))

    def message(self, op: str, **fields: object) -> bytes:
        if op == "write":
            fields["parents"] = b"".join([slice_digests(job.parents, start, stop) for job, start, stop in self.ranges])
        names = {"op": op, "namespace": self.namespace, "epoch": self.epoch, "part": self.part}
        return wire.message({**names, "digests": self.digests, "sizes": self.page_sizes.tobytes(), **fields})

    def packed(self) -> tuple[int, bytes, bytes, bytes, bytes]:
        """The checksum's seed, the digests, and the pieces' addresses, sizes and counts, for the native module."""
        addresses, sizes, counts = [], [], []
        for job, start, stop in self.ranges:
            pieces = slice(job.piece_starts[start], job.piece_starts[stop])
            addresses.append(job.addresses[pieces])
            sizes.append(job.sizes[pieces])
            counts.append(job.piece_counts[start:stop])
        seed = wire.checksum_seed(self.namespace, self.epoch, self.part)
        return seed, self.digests, b"".join(addresses), b"".join(sizes), b"".join(counts)

    def record(self, statuses: bytes) -> None:
        """Marks the pages that succeeded as done in their jobs."""
        self.statuses = statuses
        done, at = statuses.translate(_IS_DONE), 0
        for job, start, stop in self.ranges:
            flags = done[at : (at := at + stop - start)]
            job.done[start:stop] = bytes(map(max, flags, job.done[start:stop])) if 0 in flags else flags

    def note_faults(self, statuses: bytes) -> None:
        at = 0
        for job, start, stop in self.ranges:
            job.faults[start:stop] = statuses[at : (at := at + stop - start)]

    @property
    def done_bytes(self) -> int:
        done = self.statuses.translate(_IS_DONE)
        return sum(self.page_sizes) if done and 0 not in done else sum(map(int.__mul__, self.page_sizes, done))

    def where(self, flags: Sequence[int], node: Node | None = None) -> "list[NodeRequest]":
        """A request for the flagged pages, to this node or another. The list is empty if none is flagged."""
        ranges: list[PageRange] = []
        pages = ((job, page) for job, start, stop in self.ranges for page in range(start, stop))
        for (job, page), flag in zip(pages, flags):
            if flag and ranges and ranges[-1].job is job and ranges[-1].stop == page:
                ranges[-1] = PageRange(job, ranges[-1].start, page + 1)
            elif flag:
                ranges.append(PageRange(job, page, page + 1))
        return [NodeRequest(node or self.node, self.namespace, self.epoch, ranges)] if ranges else []

    def without(self, status: Status) -> "list[NodeRequest]":
        """As `where`, for the pages that got any other status. They keep theirs."""
        others = self.where([each != status for each in self.statuses])
        for request in others:
            request.statuses = self.statuses.replace(bytes([status]), b"")
        return others


def rounds(requests: Sequence[NodeRequest], writing: bool, streams: int = 1) -> Iterator[list[NodeRequest]]:
    """Groups requests into rounds. A request that is too large is cut, and its shares go in successive rounds.

    One core at each end limits a TCP connection, so with fewer requests than `streams`, each is spread over several.
    """
    limits = [most_reserved_bytes(request.node.info.capacity_bytes) if writing else math.inf for request in requests]
    for row in zip_longest(*map(_cut, requests, limits)):
        together = [request for request in row if request]
        together = [stream for request in together for stream in _spread(request, streams // len(together))]
        for start in range(0, len(together), MAX_ROUND_REQUESTS):
            yield together[start : start + MAX_ROUND_REQUESTS]


def _spread(request: NodeRequest, streams: int) -> list[NodeRequest]:
    if request.node.path != "tcp" or (streams := min(streams, sum(request.page_sizes) // _MIN_STREAM_BYTES)) < 2:
        return [request]
    return _cut(request, math.inf, -(-len(request.page_sizes) // streams))


def _cut(request: NodeRequest, most_bytes: float, most_pages: int = MAX_NODE_REQUEST_PAGES) -> list[NodeRequest]:
    sizes = request.page_sizes
    if len(sizes) <= most_pages and (most_bytes == math.inf or sum(wire.footprints(sizes)) <= most_bytes):
        return [request]
    shares: list[list[PageRange]] = [[]]
    pages = size_bytes = 0
    for job, start, stop in request.ranges:
        for page in range(start, stop):
            footprint = wire.footprint(job.page_sizes[page])
            if pages and (pages == most_pages or size_bytes + footprint > most_bytes):
                if page > start:
                    shares[-1].append(PageRange(job, start, page))
                shares.append([])
                start, pages, size_bytes = page, 0, 0
            pages, size_bytes = pages + 1, size_bytes + footprint
        shares[-1].append(PageRange(job, start, stop))
    return [NodeRequest(request.node, request.namespace, request.epoch, ranges) for ranges in shares]
