"""What a node holds: the truth that the directory is rebuilt from."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress, repeat
from typing import Protocol

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.pages.epochs import Epochs
from kvstore_server.node.core import records
from kvstore_server.node.core.copies import Copies
from kvstore_server.node.core.effects import Steps
from kvstore_server.node.core.journal import Journal
from kvstore_server.node.core.records import EXTENTS, PARTS_A_STEP, Partition, Stored
from kvstore_server.node.core.removals import Removals
from kvstore_server.node.core.requests import Pages
from kvstore_server.node.core.space import Space


class Held(dict[bytes, bytes]):
    """One partition's records, by digest."""

    size_bytes = 0


_NOTHING = Held()


class Disk(Protocol):
    """What the rest of the core tells and asks of the disk tier."""

    @property
    def unerased_bytes(self) -> int: ...
    def usage(self) -> pb.DiskUsage: ...
    def held(self, partition: Partition) -> Mapping[bytes, bytes]: ...
    def offer(self, run: Stored) -> None: ...
    def renew(self, partition: Partition, digests: Sequence[bytes], used_at: float) -> None: ...
    def drop(self, partition: Partition, digests: Sequence[bytes]) -> None: ...
    def apply_rules(self) -> None:
        """The table's epochs or TTL may have changed."""

    def expire(self, used_before: float) -> Iterator[None]: ...
    def check(self, pages: Pages) -> Steps[list[bytes]]:
        """Drops those that were read and are bad, and returns their digests."""

    def report_lacking(self, partition: Partition, digests: Sequence[bytes]) -> None:
        """Has the service unlist those of these parts that are not on disk."""


class Table:
    """Every byte is free, being erased, reserved for a write, or in a part or a copy, which may be a cleared one."""

    def __init__(self, segment_sizes: Sequence[int], numa_nodes: Sequence[int] = ()) -> None:
        self.space = Space(segment_sizes, numa_nodes)
        self.epochs = Epochs()
        self.page_ttl_s = 0.0  # It is 0 if pages never expire.
        self.incarnation = 0  # of the last node that registered with this table
        self.services: list[str] = []  # the addresses that it had for the metadata service
        self.partitions: dict[Partition, Held] = {}
        self.copies = Copies(self.space)
        self.reserved_bytes = 0
        self.has_dropped = False
        self.journal: Journal | None = None  # Only a node with a keeper has one. Copies are left out of it.
        self.disk: Disk | None = None
        self.removals = Removals()
        self._cleared: list[Held] = []

    @property
    def unerased_bytes(self) -> int:
        cleared_bytes = self.copies.cleared_bytes + sum(held.size_bytes for held in self._cleared)
        return self.space.unerased_bytes + cleared_bytes + (self.disk.unerased_bytes if self.disk else 0)

    def is_stale(self, partition: Partition) -> bool:
        return partition.epoch < self.epochs.of(partition.namespace)

    def held(self, partition: Partition) -> Mapping[bytes, bytes]:
        return self.partitions.get(partition, _NOTHING)

    def find(self, partition: Partition, digests: Sequence[bytes]) -> list[bytes]:
        """A record for each digest, empty where there is none. It is good until the part is dropped."""
        found = list(map(self.held(partition).get, digests, repeat(b"")))
        if partition in self.copies.partitions and not all(found):
            return [record or self.copies.read(partition, digest) for digest, record in zip(digests, found)]
        return found

    def still_held(self, partition: Partition, digests: Sequence[bytes]) -> tuple[list[bytes], list[bytes]]:
        """Those of the digests that have a part here, and their records."""
        found = list(map(self.held(partition).get, digests))
        return list(compress(digests, found)), list(filter(None, found))

    def walk(self) -> Iterator[tuple[Partition, list[bytes], list[bytes]]]:
        """All the parts, a few at each step. Those stored between the steps may be left out."""
        for partition in list(self.partitions):
            digests = list(self.partitions.get(partition, ()))
            for start in range(0, len(digests), PARTS_A_STEP):
                yield partition, *self.still_held(partition, digests[start : start + PARTS_A_STEP])

    def reserve(self, sizes: Sequence[int], footprint_bytes: int, nearest: int = 0) -> list[bytes] | None:
        """Extents for all of these parts, at the cost of copies if need be, or None."""
        while self.space.free_bytes < footprint_bytes and self.free_cleared():
            pass
        if self.space.free_bytes + self.copies.size_bytes >= footprint_bytes:
            while self.space.free_bytes < footprint_bytes:
                self.copies.drop_coldest()
        extents = self.space.allocate(sizes, footprint_bytes, nearest)
        if extents is not None:
            self.reserved_bytes += footprint_bytes
        return extents

    def release(self, extents: list[bytes], footprint_bytes: int) -> None:
        """No later clear would find what an unfinished write has left, so it is erased now."""
        self.space.free(extents, must_erase=True)
        self.reserved_bytes -= footprint_bytes

    def store(
        self, partition: Partition, digests: Sequence[bytes], new: list[bytes], footprint_bytes: int
    ) -> list[bytes]:
        """Turns reserved space into parts, and returns the records that now stand: of two writes the first wins."""
        self.reserved_bytes -= footprint_bytes
        held = self.partitions.get(partition) or self.partitions.setdefault(partition, Held())
        kept = list(map(held.setdefault, digests, new))
        if kept != new:
            losers = (record[EXTENTS] for record, winner in zip(new, kept) if record is not winner)
            footprint_bytes -= self.space.free(losers, must_erase=True)
        held.size_bytes += footprint_bytes
        if self.journal:
            self.journal.stored(partition, digests, kept)
        if self.disk:
            self.disk.offer(Stored(partition, list(digests), kept))
        return kept

    def store_copies(
        self, partition: Partition, digests: Sequence[bytes], new: list[bytes], footprint_bytes: int
    ) -> None:
        self.reserved_bytes -= footprint_bytes
        self.copies.add(partition, digests, new, footprint_bytes)

    def renew(self, partition: Partition, digests: Sequence[bytes], used_at: float) -> None:
        if self.disk:
            self.disk.renew(partition, digests, used_at)
        digests, found = self.still_held(partition, digests)
        if digests:
            self.partitions[partition].update(zip(digests, renewed := records.renewed(found, used_at)))
            if self.journal:
                self.journal.stored(partition, digests, renewed)

    def drop(self, partition: Partition, digests: Sequence[bytes]) -> None:
        if held := self.partitions.get(partition):
            self.has_dropped = True
            self.removals.note(partition, digests)
            if self.journal:
                self.journal.dropped(partition, digests)
            held.size_bytes -= self.space.free([records.extents_of(list(map(held.pop, digests, repeat(b""))))])
            if not held:
                del self.partitions[partition]

    def drop_damaged(self, partition: Partition, digest: bytes, record: bytes) -> None:
        """Drops this very record. While it was being checked, its page may have been evicted and written again."""
        if self.held(partition).get(digest) is record:
            self.drop(partition, [digest])
        elif self.copies.read(partition, digest) is record:
            self.copies.drop(partition, [digest])

    def set_rules(self, epochs: Epochs, page_ttl_s: float) -> None:
        """Takes what the service says of which pages may be kept."""
        if (merged := self.epochs.merged(epochs)) != self.epochs:
            self.space.erase_leftovers()  # A cleared page may have lain here before it moved.
        self.epochs, self.page_ttl_s = merged, page_ttl_s
        self.space.set_erases_all(bool(page_ttl_s))
        for partition in [partition for partition in self.partitions if self.is_stale(partition)]:
            self.has_dropped = True
            self._cleared.append(self.partitions.pop(partition))
        for partition in list(filter(self.is_stale, self.copies.partitions)):
            self.copies.clear(partition)
        if self.disk:
            self.disk.apply_rules()
        self.save_rules()

    def join(self, services: list[str]) -> bool:
        """False if the table was another cluster's, and is now empty. Its epochs would clear this cluster's pages."""
        is_ours = not self.services or not set(services).isdisjoint(self.services)
        if not is_ours:
            self._cleared += self.partitions.values()
            self.partitions, self.epochs = {}, Epochs()
            self.page_ttl_s, self.incarnation, self.has_dropped = 0.0, 0, False
            if self.journal:
                self.journal.start_empty()
        self.services = services
        return is_ours

    def save_rules(self) -> None:
        if self.journal:
            epochs = self.epochs.floor, dict(self.epochs.by_namespace)
            self.journal.rules(self.incarnation, self.has_dropped, self.page_ttl_s, *epochs, self.services)

    def free_cleared(self) -> bool:
        """Frees a few cleared parts or copies. False if there were none."""
        if not self._cleared:
            return self.copies.free_cleared(PARTS_A_STEP)
        held = self._cleared[-1]
        freed = [held.popitem()[1][EXTENTS] for _ in range(min(len(held), PARTS_A_STEP))]
        held.size_bytes -= self.space.free(reversed(freed), must_erase=True)
        if not held:
            self._cleared.pop()
        return True
