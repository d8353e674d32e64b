"""What a node holds: the truth that the directory is rebuilt from."""

from collections.abc import Sequence

from kvstore_proto.pages.epochs import Epochs
from kvstore_server.node.core.allocator import Allocator
from kvstore_server.node.core.copies import Copies
from kvstore_server.node.core.records import EXTENTS, Partition

_PARTS_A_STEP = 2048


class Table:
    """Every byte is free, reserved for a write, in a part, in a copy, or in a cleared part that is yet to be freed."""

    def __init__(self, segment_sizes: Sequence[int]) -> None:
        self.allocator = Allocator(segment_sizes)
        self.epochs = Epochs()
        self.partitions: dict[Partition, dict[bytes, bytes]] = {}  # records by digest
        self.copies = Copies(self.allocator)
        self.reserved_bytes = 0
        self.has_dropped = False
        self._cleared: list[dict[bytes, bytes]] = []

    def is_stale(self, partition: Partition) -> bool:
        return partition.epoch < self.epochs.of(partition.namespace)

    def find(self, partition: Partition, digests: Sequence[bytes]) -> list[bytes]:
        """A record for each digest, empty where there is none. It is good until the part is dropped."""
        get = self.partitions.get(partition, {}).get
        found = [get(digest, b"") for digest in digests]
        if partition in self.copies.partitions and not all(found):
            return [record or self.copies.read(partition, digest) for digest, record in zip(digests, found)]
        return found

    def reserve(self, sizes: Sequence[int], footprint_bytes: int, nearest: int = 0) -> list[bytes] | None:
        """Extents for all of these parts, at the cost of copies if need be, or None."""
        while self.allocator.free_bytes < footprint_bytes and self.free_cleared():
            pass
        if self.allocator.free_bytes + self.copies.size_bytes >= footprint_bytes:
            while self.allocator.free_bytes < footprint_bytes:
                self.copies.drop_coldest()
        extents = self.allocator.allocate(sizes, footprint_bytes, nearest)
        if extents is not None:
            self.reserved_bytes += footprint_bytes
        return extents

    def release(self, extents: list[bytes], footprint_bytes: int) -> None:
        self.allocator.free(extents)
        self.reserved_bytes -= footprint_bytes

    def store(
        self, partition: Partition, digests: Sequence[bytes], new: list[bytes], footprint_bytes: int
    ) -> list[bytes]:
        """Turns reserved space into parts, and returns the records that now stand: of two writes the first wins."""
        self.reserved_bytes -= footprint_bytes
        kept = list(map(self.partitions.setdefault(partition, {}).setdefault, digests, new))
        if kept != new:
            self.allocator.free(record[EXTENTS] for record, winner in zip(new, kept) if record is not winner)
        return kept

    def store_copies(
        self, partition: Partition, digests: Sequence[bytes], new: list[bytes], footprint_bytes: int
    ) -> None:
        self.reserved_bytes -= footprint_bytes
        self.copies.add(partition, digests, new, footprint_bytes)

    def drop(self, partition: Partition, digests: Sequence[bytes]) -> None:
        if held := self.partitions.get(partition):
            self.has_dropped = True
            self.allocator.free([held.pop(digest, b"")[EXTENTS] for digest in digests])
            if not held:
                del self.partitions[partition]

    def drop_damaged(self, partition: Partition, digest: bytes, record: bytes) -> None:
        """Drops this very record. While it was being checked, its page may have been evicted and written again."""
        if self.partitions.get(partition, {}).get(digest) is record:
            self.drop(partition, [digest])
        elif self.copies.read(partition, digest) is record:
            self.copies.drop(partition, digest)

    def raise_epochs(self, epochs: Epochs) -> None:
        self.epochs = self.epochs.merged(epochs)
        for partition in [partition for partition in self.partitions if self.is_stale(partition)]:
            self.has_dropped = True
            self._cleared.append(self.partitions.pop(partition))
        for partition in list(filter(self.is_stale, self.copies.partitions)):
            self.copies.clear(partition)

    def free_cleared(self) -> bool:
        """Frees a few cleared parts or copies. False if there were none."""
        if not self._cleared:
            return self.copies.free_cleared(_PARTS_A_STEP)
        held = self._cleared[-1]
        freed = [held.popitem()[1][EXTENTS] for _ in range(min(len(held), _PARTS_A_STEP))]
        self.allocator.free(reversed(freed))
        if not held:
            self._cleared.pop()
        return True
