"""A lane: the pages of one part that go to or come from one node, in one request."""

import math
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import zip_longest

from kvstore_client.core.batch import Stretch
from kvstore_client.core.nodes import Peer
from kvstore_proto.limits import MAX_NODE_REQUEST_PAGES, most_reserved_bytes
from kvstore_proto.net import wire
from kvstore_proto.net.wire import Status
from kvstore_proto.pages.digests import slice_digests

_MAX_LANES_AT_ONCE = 32  # Each takes a connection and a thread.
_MIN_STREAM_BYTES = 16 << 20
_IS_DONE = bytes(status in (Status.OK, Status.PRESENT) for status in range(256))


class Lane:
    def __init__(self, peer: Peer, namespace: bytes, epoch: int, stretches: list[Stretch]) -> None:
        self.peer = peer
        self.namespace = namespace
        self.epoch = epoch
        self.stretches = stretches
        self.part = stretches[0].job.part
        self.statuses = b""  # one a page, once it has run

    @cached_property
    def digests(self) -> bytes:
        return b"".join([slice_digests(job.digests, start, stop) for job, start, stop in self.stretches])

    @cached_property
    def page_sizes(self) -> "array[int]":
        return array("I", b"".join([job.page_sizes[start:stop] for job, start, stop in self.stretches]))

    @property
    def parents(self) -> bytes:
        return b"".join([slice_digests(job.parents, start, stop) for job, start, stop in self.stretches])

    @property
    def seed(self) -> int:
        return wire.checksum_seed(self.namespace, self.epoch, self.part)

    def pieces(self) -> tuple[bytes, bytes, bytes]:
        """Addresses, sizes and counts, packed for the kernel."""
        spans = [(job, slice(job.piece_starts[start], job.piece_starts[stop])) for job, start, stop in self.stretches]
        return (
            b"".join([job.addresses[span] for job, span in spans]),
            b"".join([job.sizes[span] for job, span in spans]),
            b"".join([job.piece_counts[start:stop] for job, start, stop in self.stretches]),
        )

    def request(self, op: str, **fields: object) -> bytes:
        names = {"op": op, "namespace": self.namespace, "epoch": self.epoch, "part": self.part}
        return wire.message({**names, "digests": self.digests, "sizes": self.page_sizes.tobytes(), **fields})

    def settle(self, statuses: bytes) -> None:
        """Marks the pages that succeeded as done in their jobs."""
        self.statuses = statuses
        done, at = statuses.translate(_IS_DONE), 0
        for job, start, stop in self.stretches:
            flags = done[at : (at := at + stop - start)]
            job.done[start:stop] = bytes(map(max, flags, job.done[start:stop])) if 0 in flags else flags

    @property
    def done_bytes(self) -> int:
        done = self.statuses.translate(_IS_DONE)
        return sum(self.page_sizes) if done and 0 not in done else sum(map(int.__mul__, self.page_sizes, done))

    def where(self, flags: Sequence[int], peer: Peer | None = None) -> "list[Lane]":
        """A lane of the flagged pages, to this node or another. The list is empty if none is flagged."""
        stretches: list[Stretch] = []
        pages = ((job, page) for job, start, stop in self.stretches for page in range(start, stop))
        for (job, page), flag in zip(pages, flags):
            if flag and stretches and stretches[-1].job is job and stretches[-1].stop == page:
                stretches[-1] = Stretch(job, stretches[-1].start, page + 1)
            elif flag:
                stretches.append(Stretch(job, page, page + 1))
        return [Lane(peer or self.peer, self.namespace, self.epoch, stretches)] if stretches else []


def lanes_for(namespace: bytes, routed: Iterable[tuple[Peer, int, Stretch]]) -> list[Lane]:
    """`routed` gives each stretch its node and epoch."""
    grouped: dict[tuple[Peer, int, bytes], list[Stretch]] = {}
    for peer, epoch, stretch in routed:
        grouped.setdefault((peer, epoch, stretch.job.part), []).append(stretch)
    return [Lane(peer, namespace, epoch, stretches) for (peer, epoch, _), stretches in grouped.items()]


def waves(lanes: Sequence[Lane], writing: bool, streams: int = 1) -> Iterator[list[Lane]]:
    """Lanes to run side by side. One that is too large for a request is cut, and its pieces go in turn.

    One TCP connection is bound by one core at each end, so fewer lanes than `streams` are spread over several each.
    """
    for row in zip_longest(*(_cut(lane, _most_bytes(lane) if writing else math.inf) for lane in lanes)):
        wave = [lane for lane in row if lane]
        wave = [stream for lane in wave for stream in _spread(lane, streams // len(wave))]
        for start in range(0, len(wave), _MAX_LANES_AT_ONCE):
            yield wave[start : start + _MAX_LANES_AT_ONCE]


def _most_bytes(lane: Lane) -> int:
    return most_reserved_bytes(lane.peer.info.capacity_bytes)


def _spread(lane: Lane, streams: int) -> list[Lane]:
    if lane.peer.path != "tcp" or (streams := min(streams, sum(lane.page_sizes) // _MIN_STREAM_BYTES)) < 2:
        return [lane]
    return _cut(lane, math.inf, -(-len(lane.page_sizes) // streams))


def _cut(lane: Lane, most_bytes: float, most_pages: int = MAX_NODE_REQUEST_PAGES) -> list[Lane]:
    sizes = lane.page_sizes
    if len(sizes) <= most_pages and (most_bytes == math.inf or sum(wire.footprints(sizes)) <= most_bytes):
        return [lane]
    pieces: list[list[Stretch]] = [[]]
    pages = size_bytes = 0
    for job, start, stop in lane.stretches:
        for page in range(start, stop):
            footprint = wire.footprint(job.page_sizes[page])
            if pages and (pages == most_pages or size_bytes + footprint > most_bytes):
                if page > start:
                    pieces[-1].append(Stretch(job, start, page))
                pieces.append([])
                start, pages, size_bytes = page, 0, 0
            pages, size_bytes = pages + 1, size_bytes + footprint
        pieces[-1].append(Stretch(job, start, stop))
    return [Lane(lane.peer, lane.namespace, lane.epoch, stretches) for stretches in pieces]
