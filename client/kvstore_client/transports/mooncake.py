"""Reads through Mooncake Transfer Engine.

It can deliver bytes after it has reported a failure, so it never sees the caller's memory. It fills a staging buffer,
which the kernel copies out and checks. A buffer whose read failed is never used again.
"""

import mmap
import threading
from array import array
from concurrent import futures
from typing import Any, NamedTuple

from kvstore_client.transports.interface import Link
from kvstore_proto import native
from kvstore_proto.errors import KVStoreError, RefusedError
from kvstore_proto.net import mooncake, wire
from kvstore_proto.net.wire import ENTRY, EXTENT, Status
from kvstore_proto.settings.sizes import GIB, MIB

MAX_STAGING_BYTES = 2 * GIB  # in use, idle and set aside together; past it TCP takes over
_MIN_BUFFER_BYTES = 16 * MIB
_MAX_ENTRIES = 2048  # It fails a longer batch.


class Buffer(NamedTuple):
    memory: mmap.mmap
    address: int


class Staged(NamedTuple):
    """What a node had of a lane. Its pages lie end to end in the buffer, with gaps for those that it lacked."""

    statuses: bytes
    checksums: "array[int]"


class Reader:
    def __init__(self, engine: Any) -> None:
        self._engine = engine
        self._lock = threading.Lock()
        self._idle: list[Buffer] = []
        self._all: list[Buffer] = []  # Those set aside stay mapped, since the engine may yet write to them.

    def take_buffer(self, size_bytes: int) -> Buffer | None:
        """It is set aside for good unless it is given back."""
        size_bytes = max(_MIN_BUFFER_BYTES, 1 << (size_bytes - 1).bit_length())
        with self._lock:
            if fitting := [buffer for buffer in self._idle if len(buffer.memory) >= size_bytes]:
                best = min(fitting, key=lambda buffer: len(buffer.memory))
                self._idle.remove(best)
                return best
            if sum(len(buffer.memory) for buffer in self._all) + size_bytes > MAX_STAGING_BYTES:
                return None
            try:
                memory = mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
                buffer = Buffer(memory, array("Q", native.addresses_of([memoryview(memory)], True))[0])
                mooncake.register(self._engine, buffer.address, size_bytes)
            except (OSError, KVStoreError):
                return None
            self._all.append(buffer)
            return buffer

    def give_back(self, buffer: Buffer) -> None:
        with self._lock:
            self._idle.append(buffer)

    def start(
        self, link: Link, request: bytes, sizes: "array[int]", buffer: Buffer, deadline: float
    ) -> "futures.Future[Staged]":
        """On a thread, since the engine takes no deadline."""
        staged: futures.Future[Staged] = futures.Future()

        def run() -> None:
            try:
                staged.set_result(self._stage(link, request, sizes, buffer, deadline))
            except Exception as error:
                staged.set_exception(error)

        threading.Thread(target=run, name="kvstore-engine-read", daemon=True).start()
        return staged

    def _stage(self, link: Link, request: bytes, sizes: "array[int]", buffer: Buffer, deadline: float) -> Staged:
        _, _, table = native.exchange(link.socket.fileno(), request, deadline)
        statuses, checksums, at, target = bytearray(), array("I"), 0, buffer.address
        moves: list[list[int]] = []  # target, source, length
        for size_bytes in sizes:
            status, checksum, count = ENTRY.unpack_from(table, at)
            extents = table[at + ENTRY.size : (at := at + ENTRY.size + count * EXTENT.size)]
            sources, lengths = wire.pieces_of(extents, link.welcome["segment_addresses"])
            if sum(lengths) != (size_bytes if status == Status.OK else 0):
                raise RefusedError("its table does not match the request")
            to = target
            for source, length in zip(sources, lengths):
                if moves and moves[-1][0] + moves[-1][2] == to and moves[-1][1] + moves[-1][2] == source:
                    moves[-1][2] += length
                else:
                    moves.append([to, source, length])
                to += length
            statuses.append(status)
            checksums.append(checksum)
            target += size_bytes
        for start in range(0, len(moves), _MAX_ENTRIES):
            columns = map(list, zip(*moves[start : start + _MAX_ENTRIES]))
            if status := self._engine.batch_transfer_sync_read(link.welcome["engine"], *columns):
                raise ConnectionError(f"Mooncake Transfer Engine failed a read (status {status})")
        return Staged(bytes(statuses), checksums)
