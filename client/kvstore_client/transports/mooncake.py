"""Reads through Mooncake Transfer Engine. Writes, and reads that it cannot take, use TCP.

The transfer engine can deliver bytes after it has reported a failure, so it never sees the caller's memory. It fills a
staging buffer, which is then read and checked like shared memory. A buffer whose read failed is never used again.
"""

import math
import mmap
import threading
import time
from array import array
from concurrent import futures
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from kvstore_client.core.effects import FAILURES, Outcome, RunRound
from kvstore_client.core.nodes import Node
from kvstore_client.core.requests import NodeRequest
from kvstore_client.transports.interface import Connection, Finish, NativeRequest
from kvstore_client.transports.tcp import TcpTransport
from kvstore_proto import native
from kvstore_proto.errors import KVStoreError
from kvstore_proto.net import mooncake, sockets
from kvstore_proto.net.wire import ENTRY, EXTENT, SEGMENT, Status, transfer_timeout_s
from kvstore_proto.settings import ClientSettings
from kvstore_proto.settings.sizes import GIB, MIB

MAX_STAGING_BYTES = 2 * GIB  # This counts all buffers, whether in use, idle or set aside.
_MIN_BUFFER_BYTES = 16 * MIB
_MIN_PAGE_BYTES = 4096  # Each page has a fixed cost, so thousands of tiny ones would miss the deadline.
_MAX_FAILURES = 3  # After this many in a row with one node, TCP takes over for that node.
_MAX_MOVES = 2048  # The transfer engine fails a longer batch.


class _Buffer(NamedTuple):
    memory: mmap.mmap
    address: int


class MooncakeTransport(TcpTransport):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._transfer_engine: Any = None
        self._failures: WeakKeyDictionary[Node, int] = WeakKeyDictionary()
        self._lock = threading.Lock()
        self._idle: list[_Buffer] = []
        self._buffers: list[_Buffer] = []  # Those set aside stay mapped, since late bytes may yet arrive in them.

    @staticmethod
    def is_allowed(settings: ClientSettings) -> bool:
        return mooncake.is_wanted(settings)

    def start(self, own_host: str) -> None:
        try:
            self._transfer_engine = mooncake.start(self._settings, own_host)
        except KVStoreError as error:
            mooncake.warn_of_fallback(self._settings.protocol, str(error))
            self._count_fallback(0)

    def close(self) -> None:
        # Freeing it holds the GIL for up to a second. The garbage collector would do that at any later moment.
        self._transfer_engine = None

    def begin(self, connection: Connection, request: NodeRequest, of: RunRound) -> NativeRequest | Finish:
        size_bytes = sum(request.page_sizes)
        if of.op == "read" and self._transfer_engine and size_bytes >= _MIN_PAGE_BYTES * len(request.page_sizes):
            is_offered = "engine" in connection.welcome and self._failures.get(request.node, 0) < _MAX_FAILURES
            if is_offered and (buffer := self._take_buffer(size_bytes)):
                # The transfer engine shows no progress, so a stall is known only by a time for the size.
                timeout_s = transfer_timeout_s(size_bytes, len(request.page_sizes))
                of = of._replace(deadline=min(of.deadline, time.monotonic() + timeout_s))
                staged: futures.Future[bytes] = futures.Future()
                sockets.call_on_thread(partial(self._stage, connection, request, buffer, of), staged)
                return partial(self._finish, connection, request, buffer, staged, of)
            self._count_fallback(request.node.info.incarnation)
        return super().begin(connection, request, of)

    def _stage(self, connection: Connection, request: NodeRequest, buffer: _Buffer, of: RunRound) -> bytes:
        """Fetches the pages that the node holds into the buffer, end to end. Returns entries that point into it."""
        message = request.message("read", extents_only=True, **of.fields)
        _, _, reply = native.exchange(connection.socket.fileno(), message, of.deadline)
        sizes = [segment.size_bytes for segment in request.node.info.segments]
        segments = b"".join(map(SEGMENT.pack, connection.welcome["segment_addresses"], sizes))
        statuses, checksums, pieces = native.parse_entries((-1, b"", *request.packed(), segments, reply))
        moves: list[list[int]] = []  # target, source, length
        for source, length in SEGMENT.iter_unpack(pieces):
            if moves and moves[-1][1] + moves[-1][2] == source:
                moves[-1][2] += length
            else:
                moves.append([moves[-1][0] + moves[-1][2] if moves else buffer.address, source, length])
        for start in range(0, len(moves), _MAX_MOVES):
            columns = map(list, zip(*moves[start : start + _MAX_MOVES]))
            if status := self._transfer_engine.batch_transfer_sync_read(connection.welcome["engine"], *columns):
                raise ConnectionError(f"Mooncake Transfer Engine failed a read (status {status})")
        entries, offset = [], 0
        for status, checksum, size_bytes in zip(statuses, array("I", checksums), request.page_sizes):
            entries.append(ENTRY.pack(status, checksum, 1) + EXTENT.pack(offset, size_bytes))
            offset += size_bytes if status == Status.OK else 0
        return b"".join(entries)

    def _finish(
        self, connection: Connection, request: NodeRequest, buffer: _Buffer, staged: futures.Future[bytes], of: RunRound
    ) -> Outcome:
        try:
            entries = staged.result(sockets.seconds_left(of.deadline))
        except Exception as error:
            staged.add_done_callback(lambda _: connection.close())  # The thread may still be using the socket.
            self._failures[request.node] = self._failures.get(request.node, 0) + 1
            return Outcome(b"", TimeoutError() if isinstance(error, futures.TimeoutError) else error)
        # The copy has no deadline, because a slow node in the same round may have used up the time.
        segment = SEGMENT.pack(buffer.address, len(buffer.memory))
        ((_, statuses, _, _),) = native.read([(-1, b"", *request.packed(), segment, entries)], math.inf, of.threads)
        self._failures.pop(request.node, None)
        with self._lock:
            self._idle.append(buffer)
        return Outcome(statuses, None)

    def _take_buffer(self, size_bytes: int) -> _Buffer | None:
        size_bytes = max(_MIN_BUFFER_BYTES, 1 << (size_bytes - 1).bit_length())
        with self._lock:
            if fitting := [buffer for buffer in self._idle if len(buffer.memory) >= size_bytes]:
                best = min(fitting, key=lambda buffer: len(buffer.memory))
                self._idle.remove(best)
                return best
            if sum(len(buffer.memory) for buffer in self._buffers) + size_bytes > MAX_STAGING_BYTES:
                return None
            try:
                memory = mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
                buffer = _Buffer(memory, array("Q", native.addresses_of([memoryview(memory)], True))[0])
                mooncake.register(self._transfer_engine, buffer.address, size_bytes)
            except FAILURES:
                return None
            self._buffers.append(buffer)
            return buffer
