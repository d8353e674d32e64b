"""A node's copies of other nodes' parts, for this host's readers. The directory does not know of them."""

from collections import OrderedDict
from collections.abc import Sequence
from itertools import count

from kvstore_proto.net.wire import footprints
from kvstore_server.node.core import records
from kvstore_server.node.core.allocator import Allocator
from kvstore_server.node.core.records import EXTENTS, Partition

_Held = OrderedDict[bytes, tuple[int, bytes]]  # the tick of the last read and the record, least recent first


class Copies:
    """The one that has gone longest without a read leaves first."""

    def __init__(self, allocator: Allocator) -> None:
        self.size_bytes = 0
        self.partitions: dict[Partition, _Held] = {}
        self._allocator = allocator
        self._ticks = count()
        self._cleared: list[_Held] = []

    def read(self, partition: Partition, digest: bytes) -> bytes:
        """The record, or nothing."""
        held = self.partitions.get(partition)
        if not held or digest not in held:
            return b""
        record = held.pop(digest)[1]
        held[digest] = next(self._ticks), record
        return record

    def add(self, partition: Partition, digests: Sequence[bytes], new: list[bytes], footprint_bytes: int) -> None:
        self.size_bytes += footprint_bytes
        held, tick = self.partitions.setdefault(partition, OrderedDict()), next(self._ticks)
        kept = [held.setdefault(digest, (tick, record))[1] for digest, record in zip(digests, new)]
        self._free([record for record, winner in zip(new, kept) if record is not winner])

    def drop(self, partition: Partition, digest: bytes) -> None:
        held = self.partitions[partition]
        self._free([held.pop(digest)[1]])
        if not held:
            del self.partitions[partition]

    def drop_coldest(self) -> None:
        partition, held = min(self.partitions.items(), key=lambda item: next(iter(item[1].values()))[0])
        self.drop(partition, next(iter(held)))

    def clear(self, partition: Partition) -> None:
        self._cleared.append(self.partitions.pop(partition))

    def free_cleared(self, most: int) -> bool:
        """False if there were none to free."""
        if not self._cleared:
            return False
        held = self._cleared[-1]
        self._free([held.popitem()[1][1] for _ in range(min(len(held), most))])
        if not held:
            self._cleared.pop()
        return True

    def _free(self, freed: list[bytes]) -> None:
        self.size_bytes -= sum(footprints(records.sizes(freed)))
        self._allocator.free(record[EXTENTS] for record in freed)
