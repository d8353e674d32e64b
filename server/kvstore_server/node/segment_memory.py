"""The bytes behind a node's extents. Each call gives up the GIL, and none needs the node's lock."""

import ctypes
import math
from array import array
from collections.abc import Sequence

from kvstore_proto import native
from kvstore_proto.net import wire
from kvstore_server.node.core import records
from kvstore_server.node.core.records import EXTENTS, Stored


class SegmentMemory:
    def __init__(self, segments: Sequence[tuple[int, int]]) -> None:
        """Each is an address and a size."""
        self.packed = b"".join(wire.SEGMENT.pack(*segment) for segment in segments)
        self._addresses = [address for address, _ in segments]
        self._views = [memoryview((ctypes.c_char * size).from_address(address)).cast("B") for address, size in segments]

    def views(self, extents: bytes) -> list[memoryview]:
        places = ((*divmod(at, 1 << wire.SEGMENT_SHIFT), length) for at, length in wire.EXTENT.iter_unpack(extents))
        return [self._views[segment][offset : offset + length] for segment, offset, length in places]

    def erase(self, extents: bytes) -> None:
        native.erase(extents, self.packed)

    def copy(self, parts: Stored, targets: Sequence[bytes]) -> list[bool]:
        """It reads as a client on this host would."""
        request = -1, b"", *self._packed(parts, targets), self.packed, records.entries_with_extents(parts.records)
        ((_, statuses, _, _),) = native.read([request], math.inf, 1)
        return [status == wire.Status.OK for status in statuses]

    def are_intact(self, parts: Stored) -> list[bool]:
        found = native.checksums(*self._packed(parts, [record[EXTENTS] for record in parts.records]))
        return [found[4 * at : 4 * at + 4] == records.checksum(record) for at, record in enumerate(parts.records)]

    def _packed(self, parts: Stored, places: Sequence[bytes]) -> tuple[int, bytes, bytes, bytes, bytes]:
        addresses, sizes = wire.pieces_of(b"".join(places), self._addresses)
        counts = array("I", [len(extents) // wire.EXTENT.size for extents in places])
        seed = wire.checksum_seed(*parts.partition)
        return seed, b"".join(parts.digests), addresses.tobytes(), sizes.tobytes(), counts.tobytes()
