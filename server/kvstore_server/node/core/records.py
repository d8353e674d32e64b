"""What a node keeps for one part: one bytes object, whose tail is the part's entry as on the wire."""

import struct
from array import array
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, compress
from typing import NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto import native
from kvstore_proto.net.wire import ENTRY, EXTENT, Status, footprints
from kvstore_proto.pages.digests import DIGEST_BYTES

# The last use that this node knows of, the size, the parent, then an ENTRY. A keeper stores records as they are, so a
# change here is a new format of the journal.
_HEAD = struct.Struct(f"<dI{DIGEST_BYTES}sIII")
_USED_AT, _SIZE, _PARENT = slice(0, 8), slice(8, 12), slice(12, 12 + DIGEST_BYTES)
_ENTRY_AT = _HEAD.size - ENTRY.size
_CHECKSUM = slice(_ENTRY_AT + 4, _ENTRY_AT + 8)
_NO_EXTENTS = bytes(4)
_MISSING = ENTRY.pack(Status.MISSING, 0, 0)
EXTENTS = slice(_HEAD.size, None)
PARTS_A_STEP = 2048  # of background work, for which requests wait


class Partition(NamedTuple):
    """The parts that share a name. A node never looks inside the names."""

    namespace: bytes
    epoch: int
    part: bytes

    @classmethod
    def of(cls, parts: pb.Parts) -> "Partition":
        return cls(parts.namespace, parts.epoch, parts.part)


class Stored(NamedTuple):
    """Some parts of one partition."""

    partition: Partition
    digests: list[bytes]
    records: list[bytes]

    @property
    def size_bytes(self) -> int:
        return sum(sizes(self.records))

    def cut(self, start: int, stop: int) -> "Stored":
        return Stored(self.partition, self.digests[start:stop], self.records[start:stop])

    def where(self, flags: Sequence[bool]) -> "Stored":
        return Stored(self.partition, list(compress(self.digests, flags)), list(compress(self.records, flags)))


def make(
    sizes: Sequence[int], parents: Sequence[bytes], checksums: Sequence[int], space: list[bytes], used_at: float
) -> list[bytes]:
    rows = len(space)
    assert len(sizes) == len(checksums) == rows
    head = array("d", [used_at]).tobytes() * rows, array("I", sizes).tobytes(), list(parents)
    return native.interleave(rows, (*head, bytes(4 * rows), array("I", checksums).tobytes(), _counts(space), space))


def entries_to_fill(space: list[bytes]) -> bytes:
    """What tells a writer where its parts go."""
    return b"".join(native.interleave(len(space), (bytes(8 * len(space)), _counts(space), space)))


def one(used_at: float, size_bytes: int, parent: bytes, checksum: int, extent: bytes) -> bytes:
    return _HEAD.pack(used_at, size_bytes, parent, Status.OK, checksum, 1) + extent


def fields(record: bytes) -> tuple[float, int, bytes, int]:
    """The first four arguments of `one`."""
    used_at, size_bytes, parent, _, checksum, _ = _HEAD.unpack_from(record)
    return used_at, size_bytes, parent, checksum


def moved(record: bytes, extents: bytes) -> bytes:
    return record[: _CHECKSUM.stop] + (len(extents) // EXTENT.size).to_bytes(4, "little") + extents


def dated_as(record: bytes, other: bytes) -> bytes:
    return other[_USED_AT] + record[_USED_AT.stop :]


def without_bytes(status: Status) -> bytes:
    """It stands in an answer for a part that is here, and cannot be read now."""
    return _HEAD.pack(0, 0, b"", status, 0, 0)


def has_bytes(record: bytes) -> bool:
    return len(record) > _HEAD.size


def parent(record: bytes) -> bytes:
    return record[_PARENT]


def count_within(records: Sequence[bytes], most_bytes: int) -> int:
    """How many of the first parts fit."""
    return bisect_right(list(accumulate(sizes(records))), most_bytes)


def sizes(records: Sequence[bytes]) -> "array[int]":
    return array("I", _column(records, _SIZE))


def last_uses(records: Sequence[bytes]) -> "array[float]":
    return array("d", _column(records, _USED_AT))


def renewed(records: Sequence[bytes], used_at: float) -> list[bytes]:
    stamp = array("d", [used_at]).tobytes()
    return [
        stamp + record[_USED_AT.stop :] if at < used_at else record for record, at in zip(records, last_uses(records))
    ]


def checksum(record: bytes) -> bytes:
    return record[_CHECKSUM]


def of_sizes(records: list[bytes], wanted: bytes) -> list[bytes]:
    """The records, with an empty one for each that is not of the size that the reader expects."""
    if _column(records, _SIZE) == wanted:
        return records
    return [record if record[_SIZE] == wanted[4 * at : 4 * at + 4] else b"" for at, record in enumerate(records)]


def entries_with_extents(records: Sequence[bytes]) -> bytes:
    if all(records):
        return native.join_slices(records, _ENTRY_AT)
    return b"".join([record[_ENTRY_AT:] or _MISSING for record in records])


def entries_without_extents(records: Sequence[bytes]) -> bytes:
    if all(records):
        heads = native.join_slices(records, _ENTRY_AT, _CHECKSUM.stop)
        return b"".join(native.interleave(len(records), (heads, _NO_EXTENTS * len(records))))
    return b"".join([record[_ENTRY_AT : _CHECKSUM.stop] + _NO_EXTENTS if record else _MISSING for record in records])


def extents_of(records: Sequence[bytes]) -> bytes:
    return native.join_slices(records, EXTENTS.start)


def chain_starts(digests: Sequence[bytes], records: Sequence[bytes]) -> list[int]:
    """The places of the parts whose parent is not the one before them."""
    return [start for start, _ in native.chains(b"".join(digests), _column(records, _PARENT))] or [0]


def idle_times(records: Sequence[bytes], now: float) -> bytes:
    return array("d", [now - used_at for used_at in last_uses(records)]).tobytes()


def as_stored(partition: Partition, digests: bytes, records: Sequence[bytes]) -> pb.Parts:
    parents = _column(records, _PARENT)
    return pb.Parts(**partition._asdict(), digests=digests, parents=parents, sizes=footprints(sizes(records)).tobytes())


def _column(records: Sequence[bytes], field: slice) -> bytes:
    return native.join_slices(records, field.start, field.stop)


def _counts(space: list[bytes]) -> bytes:
    """Of each part's extents. Nearly every part has one."""
    if set(map(len, space)) == {EXTENT.size}:
        return array("I", [1]).tobytes() * len(space)
    return array("I", [len(extents) // EXTENT.size for extents in space]).tobytes()
