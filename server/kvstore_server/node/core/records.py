"""What a node keeps for one part: one bytes object, whose tail is the part's entry as on the wire."""

import struct
from array import array
from collections.abc import Sequence
from typing import NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net.wire import ENTRY, EXTENT, Status, footprints
from kvstore_proto.pages.digests import DIGEST_BYTES

_HEAD = struct.Struct(f"<I{DIGEST_BYTES}sIII")  # size, parent, then an ENTRY
_SIZE, _PARENT = slice(0, 4), slice(4, 4 + DIGEST_BYTES)
_ENTRY_AT = _HEAD.size - ENTRY.size
_CHECKSUM = slice(_ENTRY_AT + 4, _ENTRY_AT + 8)
_NO_EXTENTS = bytes(4)
_MISSING = ENTRY.pack(Status.MISSING, 0, 0)
EXTENTS = slice(_HEAD.size, None)


class Partition(NamedTuple):
    """The parts that share a name. A node never looks inside the names."""

    namespace: bytes
    epoch: int
    part: bytes


def make(sizes: Sequence[int], parents: Sequence[bytes], checksums: Sequence[int], space: list[bytes]) -> list[bytes]:
    pack, extent_bytes = _HEAD.pack, EXTENT.size
    return [
        pack(size_bytes, parent, 0, checksum, len(extents) // extent_bytes) + extents
        for size_bytes, parent, checksum, extents in zip(sizes, parents, checksums, space)
    ]


def sizes(records: Sequence[bytes]) -> "array[int]":
    return array("I", b"".join([record[_SIZE] for record in records]))


def checksum(record: bytes) -> bytes:
    return record[_CHECKSUM]


def of_sizes(records: list[bytes], wanted: bytes) -> list[bytes]:
    """The records, with an empty one for each that is not of the size that the reader expects."""
    if b"".join([record[_SIZE] for record in records]) == wanted:
        return records
    return [record if record[_SIZE] == wanted[4 * at : 4 * at + 4] else b"" for at, record in enumerate(records)]


def entries_with_extents(records: Sequence[bytes]) -> bytes:
    return b"".join([record[_ENTRY_AT:] or _MISSING for record in records])


def entries_without_extents(records: Sequence[bytes]) -> bytes:
    return b"".join([record[_ENTRY_AT : _CHECKSUM.stop] + _NO_EXTENTS if record else _MISSING for record in records])


def chain_starts(digests: Sequence[bytes], records: Sequence[bytes]) -> list[int]:
    """The places of the parts whose parent is not the one before them."""
    return [0, *[at for at in range(1, len(records)) if records[at][_PARENT] != digests[at - 1]]]


def as_stored(partition: Partition, digests: bytes, records: Sequence[bytes]) -> pb.Parts:
    parents = b"".join([record[_PARENT] for record in records])
    return pb.Parts(**partition._asdict(), digests=digests, parents=parents, sizes=footprints(sizes(records)).tobytes())
