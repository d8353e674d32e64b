"""The table as a log of its changes, in a file that the keeper holds. docs/protocol.md describes it too.

    header   "kvstore-table\\n" and two zeros | format (u32) | offset of the first entry (u64) | CRC32C of these (u32)
    entry    size of the payload (u32) | its CRC32C (u32) | payload, a msgpack array that starts with its `Kind`

Each change is written before its space is used again, so the entries up to any point describe a table that once was.
To shorten the log, every part is written again at its end, and then the header is pointed at where that began.
"""

import struct
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, Protocol

import msgpack

from kvstore_proto import native
from kvstore_proto.errors import KVStoreError
from kvstore_server.node.core.records import Partition

FORMAT = 1
_MAGIC = b"kvstore-table\n\0\0"
_HEADER, _CHECKSUM, _PREFIX = struct.Struct("<16sIQ"), struct.Struct("<I"), struct.Struct("<II")
_FIRST_ENTRY = _HEADER.size + _CHECKSUM.size
_BYTES_AN_ITEM = 64
_DISCARDED_A_STEP = 8 << 20


class Kind(IntEnum):
    RULES = 0  # incarnation, has_dropped, page_ttl_s or 0, the epochs' floor, the other epochs, the service's addresses
    STORED = 1  # namespace, epoch, part, digests, records
    DROPPED = 2  # namespace, epoch, part, digests


class UnsoundError(KVStoreError):
    """Says what is wrong with the rest of a saved table."""


class File(Protocol):
    def size(self) -> int: ...
    def read(self, offset: int, size_bytes: int) -> bytes: ...
    def write(self, offset: int, data: bytes) -> bool:
        """False if it failed."""

    def truncate(self, size_bytes: int) -> None: ...
    def discard(self, start: int, stop: int) -> None:
        """Gives back the memory of bytes that will never be read."""


class Journal:
    def __init__(self, file: File) -> None:
        self.items = 0  # The log's length, where a part that is stored or dropped counts one.
        self.is_whole = False  # Its entries add up to the table. If not, it has no header, and is not read.
        self._file = file
        self._start = self._next_start = _FIRST_ENTRY
        self._end = 0  # It is 0 while nothing is being written.

    def replay(self) -> Iterator[list[Any]]:
        """The sound entries, after which it may raise UnsoundError. New entries go after the last one yielded."""
        file, size_bytes = self._file, self._file.size()
        if not size_bytes:
            return
        self._start = self._end = _first_entry(file.read(0, _FIRST_ENTRY), size_bytes)
        self.is_whole = True
        while self._end < size_bytes:
            length, checksum = _PREFIX.unpack(file.read(self._end, _PREFIX.size).ljust(_PREFIX.size, b"\xff"))
            start = self._end + _PREFIX.size
            payload = file.read(start, min(length, max(size_bytes - start, 0)))
            if not 0 < len(payload) == length or native.crc32c(payload) != checksum:
                file.truncate(self._end)
                raise UnsoundError(f"it is {'torn' if len(payload) < length else 'damaged'} at byte {self._end}")
            entry = msgpack.unpackb(payload)
            self._end = start + length
            self.items += 1 if entry[0] == Kind.RULES else _items(Partition(*entry[1:4]), entry[4])
            yield entry

    def rules(self, *fields: object) -> None:
        self._append([Kind.RULES, *fields], 1)

    def stored(self, partition: Partition, digests: Sequence[bytes], records: Sequence[bytes]) -> None:
        self._append([Kind.STORED, *partition, digests, records], _items(partition, digests))

    def dropped(self, partition: Partition, digests: Sequence[bytes]) -> None:
        self._append([Kind.DROPPED, *partition, digests], _items(partition, digests))

    def rewrite(self, steps: Iterator[None]) -> Iterator[None]:
        """The steps write the whole table. Other changes may come between them."""
        self._next_start = self._end = self._end or _FIRST_ENTRY
        self.items = 0
        yield from steps
        former_start, start = self._start, self._next_start
        self._start_at(start)
        for at in range(former_start, start, _DISCARDED_A_STEP):
            if self._start == start:  # The file may have been emptied meanwhile.
                self._file.discard(at, min(at + _DISCARDED_A_STEP, start))
                yield

    def start_empty(self) -> None:
        self._reset()
        self._end = _FIRST_ENTRY
        self._start_at(_FIRST_ENTRY)

    def _start_at(self, start: int) -> None:
        header = _HEADER.pack(_MAGIC, FORMAT, start)
        if self._end and self._write(0, header + _CHECKSUM.pack(native.crc32c(header))):
            self._start, self.is_whole = start, True

    def _reset(self) -> None:
        self._file.truncate(0)
        self._start = self._next_start = _FIRST_ENTRY
        self._end, self.items, self.is_whole = 0, 0, False

    def _append(self, entry: list[Any], items: int) -> None:
        if self._end:
            payload = msgpack.packb(entry)
            if self._write(self._end, _PREFIX.pack(len(payload), native.crc32c(payload)) + payload):
                self._end += _PREFIX.size + len(payload)
                self.items += items

    def _write(self, offset: int, data: bytes) -> bool:
        if self._file.write(offset, data):
            return True
        self._reset()  # A log that lacked a change could give one part's space to another.
        return False


def _items(partition: Partition, digests: Sequence[bytes]) -> int:
    return len(digests) + (len(partition.namespace) + len(partition.part)) // _BYTES_AN_ITEM + 1


def _first_entry(header: bytes, size_bytes: int) -> int:
    magic, its_format, start = _HEADER.unpack_from(header.ljust(_HEADER.size))
    if magic == _MAGIC and its_format > FORMAT:
        raise UnsoundError(f"it is of format {its_format}, and this release reads format {FORMAT}")
    is_sound = header[_HEADER.size :] == _CHECKSUM.pack(native.crc32c(header[: _HEADER.size]))
    if magic != _MAGIC or not is_sound or start < _FIRST_ENTRY:
        raise UnsoundError("its header is damaged")
    if start > size_bytes:
        raise UnsoundError(f"it is torn at byte {size_bytes}")
    return int(start)
