"""A node's copies of other nodes' parts, for this host's readers. The directory does not know of them."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import count

from kvstore_server.node.core.records import EXTENTS, PARTS_A_STEP, Partition
from kvstore_server.node.core.space import Space


class _Held(OrderedDict[bytes, tuple[int, bytes]]):
    """The tick of the last read and the record, least recent first."""

    size_bytes = 0


class Copies:
    """The one that has gone longest without a read leaves first."""

    def __init__(self, space: Space) -> None:
        self.size_bytes = 0
        self.partitions: dict[Partition, _Held] = {}
        self._space = space
        self._ticks = count()
        self._cleared: list[_Held] = []

    @property
    def cleared_bytes(self) -> int:
        return sum(held.size_bytes for held in self._cleared)

    def read(self, partition: Partition, digest: bytes) -> bytes:
        """The record, or nothing."""
        held = self.partitions.get(partition)
        if not held or digest not in held:
            return b""
        record = held.pop(digest)[1]
        held[digest] = next(self._ticks), record
        return record

    def walk(self) -> Iterator[tuple[Partition, list[bytes], list[bytes]]]:
        """As `Table.walk`. It counts as no read."""
        for partition in list(self.partitions):
            digests = list(self.partitions.get(partition, ()))
            for start in range(0, len(digests), PARTS_A_STEP):
                held = self.partitions.get(partition, _Held())
                still = [digest for digest in digests[start : start + PARTS_A_STEP] if digest in held]
                yield partition, still, [held[digest][1] for digest in still]

    def add(self, partition: Partition, digests: Sequence[bytes], new: list[bytes], footprint_bytes: int) -> None:
        self.size_bytes += footprint_bytes
        held, tick = self.partitions.setdefault(partition, _Held()), next(self._ticks)
        held.size_bytes += footprint_bytes
        kept = [held.setdefault(digest, (tick, record))[1] for digest, record in zip(digests, new)]
        self._free(held, [record for record, winner in zip(new, kept) if record is not winner], must_erase=True)

    def drop(self, partition: Partition, digests: Sequence[bytes]) -> None:
        held = self.partitions[partition]
        self._free(held, [held.pop(digest)[1] for digest in digests])
        if not held:
            del self.partitions[partition]

    def drop_coldest(self) -> None:
        partition, held = min(self.partitions.items(), key=lambda item: next(iter(item[1].values()))[0])
        self.drop(partition, [next(iter(held))])

    def clear(self, partition: Partition) -> None:
        self._cleared.append(self.partitions.pop(partition))

    def free_cleared(self, most: int) -> bool:
        """False if there were none to free."""
        if not self._cleared:
            return False
        held = self._cleared[-1]
        self._free(held, [held.popitem()[1][1] for _ in range(min(len(held), most))], must_erase=True)
        if not held:
            self._cleared.pop()
        return True

    def _free(self, held: _Held, freed: list[bytes], must_erase: bool = False) -> None:
        freed_bytes = self._space.free((record[EXTENTS] for record in freed), must_erase)
        held.size_bytes -= freed_bytes
        self.size_bytes -= freed_bytes
