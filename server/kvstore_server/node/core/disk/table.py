"""What a node has on disk. A record is as in DRAM, with one extent whose position is `serial << 32 | offset`."""

from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from itertools import chain, compress, count
from typing import Any

from kvstore_proto.net.wire import EXTENT
from kvstore_proto.pages.digests import split_digests
from kvstore_server.node.core import records
from kvstore_server.node.core.core import Core
from kvstore_server.node.core.disk.drive import Drive, Region
from kvstore_server.node.core.disk.format import Chunk, Row
from kvstore_server.node.core.records import EXTENTS, Partition, Stored
from kvstore_server.node.core.reporter import DiskLoss

_SERIAL = slice(EXTENTS.start + 4, EXTENTS.start + 8)
OFFSET_BITS = 32
_SHARDS = 64


class Held(MutableMapping[bytes, bytes]):
    """One partition's records, by digest. One dict of ten million would stop the node for a second whenever it grew."""

    def __init__(self) -> None:
        self._shards: list[dict[bytes, bytes]] = [{} for _ in range(_SHARDS)]

    def __contains__(self, digest: Any) -> bool:
        return digest in self._shards[digest[0] % _SHARDS]

    def __getitem__(self, digest: bytes) -> bytes:
        return self._shards[digest[0] % _SHARDS][digest]

    def __setitem__(self, digest: bytes, record: bytes) -> None:
        self._shards[digest[0] % _SHARDS][digest] = record

    def __delitem__(self, digest: bytes) -> None:
        del self._shards[digest[0] % _SHARDS][digest]

    def __iter__(self) -> Iterator[bytes]:
        return chain.from_iterable(self._shards)

    def __len__(self) -> int:
        return sum(map(len, self._shards))

    def find(self, digests: Iterable[bytes]) -> list[bytes]:
        """A record for each, empty where there is none."""
        shards = self._shards
        return [shards[digest[0] % _SHARDS].get(digest, b"") for digest in digests]


_NOTHING = Held()


def place(record: bytes) -> tuple[int, int]:
    """The part's position and size."""
    return EXTENT.unpack_from(record, EXTENTS.start)


def offset_of(position: int) -> int:
    return position & (1 << OFFSET_BITS) - 1


def as_chunk(parts: Stored, written_at: float, unix_offset_s: float) -> Chunk:
    rows = [
        Row(digest, parent, used_at + unix_offset_s, offset_of(place(record)[0]), size_bytes, checksum)
        for digest, record, (used_at, size_bytes, parent, checksum) in zip(
            parts.digests, parts.records, map(records.fields, parts.records)
        )
    ]
    return Chunk(parts.partition, written_at + unix_offset_s, rows)


def of_rows(partition: Partition, rows: Sequence[Row], region: Region, unix_offset_s: float, now: float) -> Stored:
    start = region.serial << OFFSET_BITS
    made = [
        records.one(min(used_at - unix_offset_s, now), size, parent, checksum, EXTENT.pack(start + offset, size))
        for _, parent, used_at, offset, size, checksum in rows
    ]
    return Stored(partition, [row.digest for row in rows], made)


class DiskTable:
    def __init__(self, core: Core) -> None:
        self.partitions: dict[Partition, Held] = {}  # Cleared ones stay until their regions are visited.
        self.regions: dict[int, Region] = {}  # by serial
        self._core, self._dram = core, core.table
        self._serials = count()

    def held(self, partition: Partition) -> Held:
        """The caller must not change it."""
        return _NOTHING if self._dram.is_stale(partition) else self.partitions.get(partition, _NOTHING)

    def region_of(self, record: bytes) -> Region:
        return self.regions[int.from_bytes(record[_SERIAL], "little")]

    def add_region(self, drive: Drive, number: int, now: float) -> Region:
        region = Region(drive, number, next(self._serials), now)
        self.regions[region.serial] = drive.regions[number] = region
        return region

    def remove_region(self, region: Region) -> None:
        """It must have no part left."""
        drive = region.drive
        drive.resize(region, 0, 0)
        drive.unerased_bytes -= drive.dirty.pop(region, 0)
        del self.regions[region.serial], drive.regions[region.number]

    def add(self, region: Region, parts: Stored) -> None:
        """They take the place of any earlier records."""
        partition, digests, new = parts
        size_bytes = sum(records.sizes(new))
        if self._dram.is_stale(partition):
            region.drive.soil(region, size_bytes, at_once=True)
        elif digests:
            held = self.partitions.get(partition) or self.partitions.setdefault(partition, Held())
            self._note_dead(list(filter(None, held.find(digests))), must_erase=False)
            held.update(zip(digests, new))
            region.digests[partition] = region.digests.get(partition, b"") + b"".join(digests)
            region.bytes_in[partition] += size_bytes
            region.parts += len(digests)

    def live(self, region: Region) -> list[Stored]:
        """The parts that are still in the region. On the way it forgets those that have been cleared."""
        found, serial = [], region.serial.to_bytes(4, "little")
        for partition, packed in region.digests.items():
            digests = list(dict.fromkeys(split_digests(packed)))
            held = self.partitions.get(partition, _NOTHING).find(digests)
            is_here = [record[_SERIAL] == serial for record in held]
            parts = Stored(partition, list(compress(digests, is_here)), list(compress(held, is_here)))
            if self._dram.is_stale(partition):
                self._pop(partition, parts.digests)
            elif parts.digests:
                found.append(parts)
        return found

    def drop(self, partition: Partition, digests: Sequence[bytes]) -> None:
        """By the service's order."""
        self._note_dead(self._pop(partition, digests), must_erase=False)

    def lose(self, parts: Stored, why: DiskLoss) -> None:
        """Drops these, and tells the service."""
        if parts.digests:
            self._note_dead(self._pop(parts.partition, parts.digests), must_erase=why == "damaged")
            self._core.reporter.lost_from_disk(parts.partition, parts.digests, why)

    def renew(self, partition: Partition, digests: Sequence[bytes], used_at: float) -> Iterable[Region]:
        """Returns the parts' regions."""
        held = self.held(partition)
        digests = [digest for digest in digests if digest in held]
        renewed = records.renewed([held[digest] for digest in digests], used_at)
        held.update(zip(digests, renewed))
        return dict.fromkeys(map(self.region_of, renewed))

    def _pop(self, partition: Partition, digests: Sequence[bytes]) -> list[bytes]:
        held = self.partitions.get(partition, _NOTHING)
        dead = [held.pop(digest) for digest in digests if digest in held]
        if not self._dram.is_stale(partition):  # A large clear would overflow the feed of every other namespace.
            self._dram.removals.note(partition, digests)
        if not held:
            self.partitions.pop(partition, None)
        return dead

    def _note_dead(self, dead: Sequence[bytes], must_erase: bool) -> None:
        """With no TTL, a part that is merely dropped stays in its index, and does no harm if a restart finds it."""
        for record in dead if must_erase or self._dram.page_ttl_s else ():
            region = self.region_of(record)
            region.drive.soil(region, place(record)[1])
