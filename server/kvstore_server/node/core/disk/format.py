"""The files in a `disk_dir`, at format 1. Numbers are little-endian, and times are Unix seconds.

    kvstore-N.pages    | part | part | part | zeros | part | part | zeros |    A region. N counts up, in hex.
                       ^ Each write starts at a multiple of 4,096.

    kvstore-N.index    | chunk | chunk | chunk |                               One chunk for each write and partition.

    kvstore.rules      | chunk |

    chunk              | "kvstore" and 0xD1 | format (u32) | size of the payload (u32) | CRC32C (u32) | payload |

The CRC32C covers the format, the size and the payload. A payload is a msgpack array, to which fields may be added:

    in an index        namespace, epoch, part, when it was written, rows
    row                | digest (16) | parent (16) | last use (f64) | offset (u32) | size (u32) | checksum (u32) |
    in the rules       the epochs' floor, the other epochs, page_ttl_s or 0, the service's addresses,
                       Wear.full_at, the node's incarnation, Geometry.drive_bytes

A reader passes over a chunk that is torn or damaged, and looks for the next. It never reads the pages: the writer's
checksum shows a bad one to whoever gets it. A file that is being replaced has a twin whose name ends in ".new".
"""

import math
import operator
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgpack

from kvstore_proto import native
from kvstore_proto.errors import KVStoreError
from kvstore_proto.limits import MAX_NAME_BYTES
from kvstore_proto.pages.digests import DIGEST_BYTES
from kvstore_proto.pages.epochs import Epochs
from kvstore_server.node.core.records import Partition

FORMAT = 1
RULES_NAME = "kvstore.rules"
TWIN_SUFFIX = ".new"
OUR_NAMES = re.compile(r"kvstore(?:-(?P<region>[0-7][0-9a-f]{15})\.(?:pages|index)|\.rules)(?:\.new)?")
MAX_FILE_BYTES = 80 << 20  # of an index or the rules. No more is read.
_MAGIC = b"kvstore\xd1"
_HEAD, _CHECKSUM = struct.Struct("<II"), struct.Struct("<I")
_ROW = struct.Struct(f"<{DIGEST_BYTES}s{DIGEST_BYTES}sdIII")
ROW_BYTES = _ROW.size
_MAX_PAYLOAD_BYTES = 1 << 20
_MAX_BAD_CHUNKS = 1000  # Each costs a checksum, so a file full of them would take too long.
_MALFORMED = (ValueError, TypeError, AttributeError, OverflowError, struct.error)


class Row(NamedTuple):
    digest: bytes
    parent: bytes
    used_at: float
    offset: int
    size_bytes: int
    checksum: int


class Chunk(NamedTuple):
    partition: Partition
    written_at: float
    rows: Sequence[Row]


class Rules(NamedTuple):
    """What decides whether the pages may be served, and more be written, before any service has answered."""

    epochs: Epochs
    page_ttl_s: float
    services: list[str]
    wear_full_at: float
    incarnation: int  # A service that knew this node knows what it had.
    drive_bytes: int  # If a drive no longer has room for this, it has filled up, and the settings are not at fault.


class LaterFormatError(KVStoreError):
    pass


def pages_name(region: int) -> str:
    return f"kvstore-{region:016x}.pages"


def index_name(region: int) -> str:
    return f"kvstore-{region:016x}.index"


def pack_index(chunks: Sequence[Chunk]) -> bytes:
    return b"".join(
        _pack([*partition, written_at, b"".join([_ROW.pack(*row) for row in rows])])
        for partition, written_at, rows in chunks
    )


def parse_index(data: bytes) -> tuple[list[Chunk], bool]:
    """The sound chunks, and whether they are all of the file. The caller must check each row's numbers."""
    chunks, sound_bytes = [], 0
    for its_format, payload in _payloads(data):
        try:
            namespace, epoch, part, written_at, rows, *_ = msgpack.unpackb(payload)
            are_names = all(isinstance(name, bytes) and len(name) <= MAX_NAME_BYTES for name in (namespace, part))
            if its_format == FORMAT and are_names and type(epoch) is int and epoch >= 0 and math.isfinite(written_at):
                rows = list(map(Row._make, _ROW.iter_unpack(rows)))
                chunks.append(Chunk(Partition(namespace, epoch, part), written_at, rows))
                sound_bytes += len(_MAGIC) + _HEAD.size + _CHECKSUM.size + len(payload)
        except _MALFORMED:
            continue
    return chunks, sound_bytes == len(data)


def pack_rules(rules: Rules) -> bytes:
    return _pack([rules.epochs.floor, dict(rules.epochs.by_namespace), *rules[1:]])


def parse_rules(data: bytes) -> Rules | None:
    """None if they are damaged."""
    for its_format, payload in _payloads(data):
        if its_format > FORMAT:
            raise LaterFormatError(f"its files are of format {its_format}, and this release reads format {FORMAT}")
        try:
            floor, by_namespace, page_ttl_s, services, wear_full_at, incarnation, drive_bytes, *_ = msgpack.unpackb(
                payload
            )
            # The message refuses values of the wrong kind.
            epochs = Epochs.from_message(Epochs(floor, by_namespace).to_message())
            counts = operator.index(incarnation), operator.index(drive_bytes)
            if min(page_ttl_s, *counts) >= 0 and math.isfinite(page_ttl_s + wear_full_at):
                return Rules(epochs, float(page_ttl_s), list(map(str, services)), float(wear_full_at), *counts)
        except _MALFORMED:
            continue
    return None


def _pack(fields: list[Any]) -> bytes:
    payload: bytes = msgpack.packb(fields)
    head = _HEAD.pack(FORMAT, len(payload))
    return _MAGIC + head + _CHECKSUM.pack(native.crc32c(head + payload)) + payload


def _payloads(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The format and the payload of each chunk whose checksum holds."""
    at, bad_chunks = 0, 0
    while (at := data.find(_MAGIC, at)) >= 0 and bad_chunks < _MAX_BAD_CHUNKS:
        at += len(_MAGIC)
        head, start = data[at : at + _HEAD.size], at + _HEAD.size + _CHECKSUM.size
        if start > len(data):
            return
        its_format, size_bytes = _HEAD.unpack(head)
        payload = data[start : start + min(size_bytes, _MAX_PAYLOAD_BYTES)]
        if _CHECKSUM.unpack_from(data, at + _HEAD.size)[0] == native.crc32c(head + payload):
            yield its_format, payload
            at = start + len(payload)
        else:
            bad_chunks += 1
