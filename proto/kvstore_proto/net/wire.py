"""Frames, and the node's wire format. docs/protocol.md describes both; the native module reads the same layouts."""

import struct
from array import array
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, TypeVar

import msgpack

from kvstore_proto import native
from kvstore_proto.errors import RefusedError

VERSION = 2
OLDEST_VERSION = 1
PULLS_SINCE = VIEWS_SINCE = 2  # Nodes take orders to pull, and clients say in each lookup how they find the nodes.
ASKS_AGAIN_SINCE = 2  # A reader asks again for a page whose status is FULL: it is on its way from disk.
FRAME_VERSION = 1  # That of the frames' layout. Released clients refuse any other, whatever version was agreed.
MAGIC = b"KV"
PREFIX = struct.Struct("<2sBBI")  # magic, version, kind, bytes of payload
ENTRY = struct.Struct("<III")  # status, checksum, count of the extents that follow
EXTENT = struct.Struct("<QQ")  # segment << SEGMENT_SHIFT | offset, length
SEGMENT = struct.Struct("<QQ")  # address in this process, size
SEGMENT_SHIFT = 48
GRANULE_BYTES = 64  # Parts start on a cache line, which suits non-temporal stores.
STALL_S = 1.8  # A transfer in which no byte moves for this long has failed.
MOST_TRANSFER_S = 600.0  # for which a node keeps up one request, however slowly it moves
TRANSFER_BASE_S = 2.0
TRANSFER_BYTES_PER_S = 100e6
TRANSFER_PAGES_PER_S = 40e3

Value = TypeVar("Value", int, bytes, str)


class Kind(IntEnum):
    MESSAGE = 1  # a msgpack map
    ENTRIES = 2  # an ENTRY for each part
    CONTROL = 3  # a Request or Reply of kvstore.proto


class Status(IntEnum):
    OK = 0
    MISSING = 1
    PRESENT = 2  # No node sends this, but it is in the released protocol, so clients still accept it.
    FULL = 3
    STALE = 4
    CORRUPT = 5
    FAILED = 6


def frame(kind: Kind, payload: bytes) -> bytes:
    return PREFIX.pack(MAGIC, FRAME_VERSION, kind, len(payload)) + payload


def message(fields: Mapping[str, object]) -> bytes:
    return frame(Kind.MESSAGE, msgpack.packb(fields))


def parse_message(payload: bytes) -> dict[str, Any]:
    """Raises RefusedError if the payload is no message, or is a refusal."""
    try:
        fields = msgpack.unpackb(payload, max_array_len=1024, max_map_len=64)
    except (ValueError, TypeError):
        fields = None
    if not isinstance(fields, dict):
        raise RefusedError("a message is malformed")
    if "refusal" in fields:
        raise RefusedError(str(fields["refusal"]))
    return fields


def field(fields: Mapping[str, Any], name: str, kind: type[Value], default: Value | None = None) -> Value:
    value = fields.get(name, default)
    if not isinstance(value, kind) or isinstance(value, bool) or (isinstance(value, int) and value < 0):
        raise RefusedError(f"a message lacks a valid {name}")
    return value


def parse_prefix(prefix: bytes | bytearray, most_bytes: int) -> tuple[int, int]:
    """The kind and the size of the payload. Versions are agreed in the handshake, whose frames never change."""
    magic, _version, kind, size_bytes = PREFIX.unpack_from(prefix)
    if magic != MAGIC:
        raise RefusedError("this port speaks kvstore's protocol, and the caller does not")
    if size_bytes > most_bytes:
        raise RefusedError(f"a message has {size_bytes} bytes; the most is {most_bytes}")
    return kind, size_bytes


def checksum_seed(namespace: bytes, epoch: int, part: bytes) -> int:
    """Where a part's CRC32C starts. The native module goes on with the page's digest and bytes."""
    return native.crc32c(namespace + epoch.to_bytes(8, "little") + part)


def pieces_of(extents: bytes, segment_addresses: Sequence[int]) -> "tuple[array[int], array[int]]":
    """The addresses and sizes of packed extents."""
    numbers = array("Q", extents)
    offset_mask = (1 << SEGMENT_SHIFT) - 1
    addresses = [segment_addresses[at >> SEGMENT_SHIFT] + (at & offset_mask) for at in numbers[::2]]
    return array("Q", addresses), numbers[1::2]


def transfer_timeout_s(size_bytes: int, pages: int) -> float:
    return TRANSFER_BASE_S + size_bytes / TRANSFER_BYTES_PER_S + pages / TRANSFER_PAGES_PER_S


def socket_name(incarnation: int) -> str:
    return f"{incarnation:016x}.sock"


def footprint(size_bytes: int) -> int:
    """What a part takes of a node's capacity."""
    return -(-size_bytes // GRANULE_BYTES) * GRANULE_BYTES


def footprints(sizes: "array[int]") -> "array[int]":
    first = sizes[:1]
    if sizes and sizes.tobytes() == first.tobytes() * len(sizes):
        return array("I", [footprint(first[0])]) * len(sizes)
    return array("I", map(footprint, sizes))
