"""The memory that pages pass through between a drive and a reader or DRAM. It is apart from the donation.

Readers copy from it as they do from DRAM, and those of protocol 1 tell us nothing when they are done. So what a reader
has been offered is leased to it until its next request or its deadline.
"""

import math
from collections.abc import Sequence
from functools import partial

from kvstore_proto.net.wire import EXTENT
from kvstore_server.node.core.disk.drive import Region
from kvstore_server.node.core.disk.interfaces import Host
from kvstore_server.node.core.effects import Io, Steps
from kvstore_server.node.core.space import ERASE_STEP_BYTES, Space


def cut(extents: bytes, start: int, size_bytes: int) -> bytes:
    """The extents of a range of the bytes that these hold."""
    pieces = b""
    for position, length in EXTENT.iter_unpack(extents):
        if (taken := min(length - start, size_bytes)) > 0:
            pieces, size_bytes = pieces + EXTENT.pack(position + start, taken), size_bytes - taken
        start = max(start - length, 0)
    return pieces


class Block:
    """A range of a region's file, which one request to the drive reads."""

    def __init__(self, region: Region, start: int, size_bytes: int, extents: bytes, positions: Sequence[int]) -> None:
        self.region, self.start, self.size_bytes, self.extents = region, start, size_bytes, extents
        self.positions = positions  # of the parts that it is read for
        self.holds = 0
        self.is_pending = True  # It has been neither read nor given up.


class Lease:
    """What one reader holds."""

    def __init__(self) -> None:
        self.blocks: dict[Block, None] = {}
        self.until = math.inf
        self.is_open = False


class Staging:
    def __init__(self, segment_sizes: Sequence[int], host: Host) -> None:
        self.space = Space(segment_sizes)
        self.blocks: dict[int, Block] = {}  # by the position of each part
        self.leases: dict[Lease, None] = {}
        self.changed = host.make_condition()  # A block has been read, or space may be free.
        self._idle: dict[Block, None] = {}  # kept for other readers of the same pages, the least recent first
        self._host = host

    def take(self, size_bytes: int, left_bytes: int = 0) -> bytes | None:
        """Extents for that many bytes, which must be whole blocks of the drive, if `left_bytes` are then free."""
        while self.space.free_bytes < size_bytes + left_bytes:
            if not self._idle:
                return None
            self._free(next(iter(self._idle)))
        taken = self.space.allocate([size_bytes], size_bytes, 0)
        return taken[0] if taken else None

    def give_back(self, extents: bytes) -> None:
        self.space.free([extents], must_erase=True)
        self.changed.notify_all()

    def open(self, lease: Lease) -> None:
        """From now on it counts when the space is shared out."""
        self.leases[lease], lease.is_open = None, True

    def hold(self, block: Block, lease: Lease) -> None:
        if block not in lease.blocks:
            lease.blocks[block] = None
            self.pin(block)

    def release(self, lease: Lease) -> None:
        if lease.is_open:
            for block in lease.blocks:
                self.unpin(block)
            del self.leases[lease]
            lease.blocks, lease.until, lease.is_open = {}, math.inf, False
            self.changed.notify_all()

    def pin(self, block: Block) -> None:
        block.holds += 1
        self._idle.pop(block, None)

    def unpin(self, block: Block) -> None:
        block.holds -= 1
        if not block.holds:
            self._idle[block] = None

    def end_overdue_leases(self) -> None:
        now = self._host.clock()
        for lease in [lease for lease in self.leases if lease.until < now]:
            self.release(lease)

    def give_up(self, block: Block) -> None:
        """Nobody finds it from now on."""
        block.is_pending = False
        for position in block.positions:
            if self.blocks.get(position) is block:
                del self.blocks[position]
        self.changed.notify_all()

    def erase(self) -> Steps[None]:
        """Its pages may have been cleared or have expired. What is leased gets no new reader, and goes next time."""
        for block in [block for lease in self.leases for block in lease.blocks if not block.is_pending]:
            self.give_up(block)
        while self._idle:
            self._free(next(iter(self._idle)))
        for _ in range(2 * self.space.unerased_bytes // ERASE_STEP_BYTES + 2):  # Readers go on leaving more.
            if extents := self.space.begin_erase():
                yield Io(partial(self._host.memory.erase, extents))
                self.space.end_erase(extents)
                self.changed.notify_all()

    def _free(self, block: Block) -> None:
        del self._idle[block]
        self.give_up(block)
        self.give_back(block.extents)
