"""The free space of a node's segments. A part may lie in several extents, so any free bytes serve any size.

A position is `segment << SEGMENT_SHIFT | offset`. A part's extents are packed as on the wire.
"""

import math
from array import array
from collections.abc import Iterable, Sequence

from kvstore_proto import native
from kvstore_proto.net.wire import EXTENT, GRANULE_BYTES, SEGMENT_SHIFT, footprint

_BINS = SEGMENT_SHIFT + 1


class Allocator:
    def __init__(self, segment_sizes: Sequence[int], numa_nodes: Sequence[int] = ()) -> None:
        """`numa_nodes` says where each segment is. One NUMA node has a segment for each size of page."""
        self.free_bytes = 0
        self._length_at: dict[int, int] = {}  # of each free block, by its start
        self._start_before: dict[int, int] = {}  # of each free block, by its end
        # For each segment, the starts of its free blocks by the bit length of their size.
        self._bins: list[list[dict[int, None]]] = [[{} for _ in range(_BINS)] for _ in segment_sizes]
        # For each segment, the bins to try: its own, then those on its NUMA node, then all.
        self._by_distance = [[bins, *self._bins] for bins in self._bins]
        for tried, here in zip(self._by_distance, numa_nodes):
            tried[1:1] = [bins for bins, numa_node in zip(self._bins, numa_nodes) if numa_node == here]
        for segment, size_bytes in enumerate(segment_sizes):
            if usable_bytes := size_bytes - size_bytes % GRANULE_BYTES:
                self._give(segment << SEGMENT_SHIFT, usable_bytes)
        self.capacity_bytes = self.free_bytes

    def allocate(self, sizes: Sequence[int], footprint_bytes: int, nearest: int = 0) -> list[bytes] | None:
        """Each part's extents, or None if they do not all fit. The NUMA node of segment `nearest` is filled first."""
        if footprint_bytes > self.free_bytes:
            return None
        parts, (position, left) = [], self._take(footprint_bytes, nearest) if sizes else (0, 0)
        if sizes and left == footprint_bytes and sizes.count(sizes[0]) == len(sizes):  # This is the usual case.
            starts = array("Q", range(position, position + left, footprint(sizes[0]))).tobytes()
            return native.interleave(len(sizes), (starts, array("Q", sizes[:1]).tobytes() * len(sizes)))
        footprint_bytes -= left
        for size_bytes in sizes:
            extents = b""
            while size_bytes > left:
                if left:
                    extents += EXTENT.pack(position, left)
                    size_bytes -= left
                position, left = self._take(footprint_bytes, nearest)
                footprint_bytes -= left
            parts.append(extents + EXTENT.pack(position, size_bytes))
            taken = -(-size_bytes // GRANULE_BYTES) * GRANULE_BYTES
            position, left = position + taken, left - taken
        return parts

    def take_blocks(self, most_bytes: int, most_blocks: float = math.inf) -> bytes:
        """The extents of whichever free blocks are at hand."""
        blocks: list[bytes] = []
        while most_bytes > 0 and self._length_at and len(blocks) < most_blocks:
            start, length = self._length_at.popitem()  # Asking a dict for its last key gets slower as keys leave it.
            self._length_at[start] = length
            blocks.append(EXTENT.pack(*self._take_from(start, most_bytes)))
            most_bytes -= length
        return b"".join(blocks)

    def free(self, parts: Iterable[bytes]) -> int:
        """Returns the bytes freed."""
        start, end, before_bytes = 0, 0, self.free_bytes
        for position, length in EXTENT.iter_unpack(b"".join(parts)):
            if position != end:
                if end > start:
                    self._give(start, end - start)
                start = position
            end = position + footprint(length)
        if end > start:
            self._give(start, end - start)
        return self.free_bytes - before_bytes

    def _take(self, wanted_bytes: int, nearest: int) -> tuple[int, int]:
        """Takes from a small block that holds all that is wanted, or else from the largest."""
        fitting = wanted_bytes.bit_length()
        order = (*range(fitting, _BINS), *range(fitting - 1, 0, -1))
        segments = self._by_distance[nearest]
        start = next(starts for bins in segments for size_class in order if (starts := bins[size_class])).popitem()[0]
        return self._take_from(start, wanted_bytes)

    def _take_from(self, start: int, wanted_bytes: int) -> tuple[int, int]:
        length = self._unlist(start)
        if length > wanted_bytes:
            self._list(start + wanted_bytes, length - wanted_bytes)
        return start, min(length, wanted_bytes)

    def _give(self, start: int, length: int) -> None:
        if start + length in self._length_at:
            length += self._unlist(start + length)
        if (before := self._start_before.get(start)) is not None:
            start, length = before, length + self._unlist(before)
        self._list(start, length)

    def _list(self, start: int, length: int) -> None:
        self._length_at[start] = length
        self._start_before[start + length] = start
        self._bins[start >> SEGMENT_SHIFT][length.bit_length()][start] = None
        self.free_bytes += length

    def _unlist(self, start: int) -> int:
        length = self._length_at.pop(start)
        del self._start_before[start + length]
        self._bins[start >> SEGMENT_SHIFT][length.bit_length()].pop(start, None)
        self.free_bytes -= length
        return length
