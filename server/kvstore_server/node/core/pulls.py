"""A pull copies parts from another node, by the service's order. The driver reads their bytes between the two steps."""

from array import array
from collections.abc import Mapping
from typing import NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net.wire import EXTENT, Status, footprint
from kvstore_proto.pages.digests import split_digests
from kvstore_server.node.core import records
from kvstore_server.node.core.core import Core
from kvstore_server.node.core.effects import Flush, Steps, Wait
from kvstore_server.node.core.records import Partition
from kvstore_server.node.core.requests import Pages

_IDLE_S = 3600.0


class Pull(NamedTuple):
    order: pb.Pull
    pages: Pages  # The directory knows only sizes that are rounded up, so a part may prove a little shorter.
    space: list[bytes]

    def extents(self, page: int, size_bytes: int) -> bytes:
        """The page's space, cut to its true size."""
        extents = self.space[page]
        position, length = EXTENT.unpack(extents[-EXTENT.size :])
        return extents[: -EXTENT.size] + EXTENT.pack(position, length - self.pages.sizes[page] + size_bytes)


class Arrival(NamedTuple):
    size_bytes: int
    checksum: int


def begin_pull(core: Core, now: float) -> Steps[Pull]:
    """Waits for an order for which there is space. The caller must then call `end_pull`."""
    while True:
        while not core.reporter.pulls:
            now = yield Wait(now + _IDLE_S, is_idle=True)
        order = core.reporter.pulls.popleft()
        parts = order.parts
        partition, sizes = Partition.of(parts), array("I", parts.sizes)
        pages = Pages(partition, parts.digests, split_digests(parts.digests), sizes)
        space = yield from core.reserve(pages, sum(sizes), 0, False, now)
        if not isinstance(space, Status):
            return Pull(order, pages, space)
        now = yield from _give_up(core, order, f"it got no space ({space.name.lower()})")


def end_pull(core: Core, pull: Pull, arrived: Mapping[int, Arrival], failure: str, now: float) -> Steps[None]:
    """Stores the parts that arrived intact, given by their places in the order, and frees the space of the rest."""
    order, pages, space = pull
    lacking = [page for page in range(len(space)) if page not in arrived]
    core.release([space[page] for page in lacking], sum(pages.sizes[page] for page in lacking))
    if kept := sorted(arrived):
        parents, digests = split_digests(order.parts.parents), [pages.digests[page] for page in kept]
        sizes, checksums = zip(*(arrived[page] for page in kept))
        extents = list(map(pull.extents, kept, sizes))
        new = records.make(sizes, [parents[page] for page in kept], checksums, extents, order.used_at_s)
        stored = Pages(pages.partition, b"".join(digests), digests, array("I", sizes))
        status = yield from core.commit(stored, new, sum(map(footprint, sizes)), order.ticket, False, now, is_move=True)
        if status is Status.STALE:
            failure = "they were cleared meanwhile"
    if lacking or failure:
        yield from _give_up(core, order, failure or f"{len(lacking)} parts were missing or damaged")


def _give_up(core: Core, order: pb.Pull, why: str) -> Steps[float]:
    if core.reporter.is_open:
        core.reporter.pull_failed(order.ticket, why)
    return (yield Flush())
