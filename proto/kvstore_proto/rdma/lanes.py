"""A lane is a share of the staging memory, with a socket to the agent's thread that fills it."""

import ctypes
import errno
import math
import mmap
import os
import socket
import threading
import time
from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from kvstore_proto import native
from kvstore_proto.errors import KVStoreError, RefusedError
from kvstore_proto.host import libc
from kvstore_proto.net import wire
from kvstore_proto.rdma.staging import BUFFER_BYTES, PROBE_PAGE, Layout

# It is under a client's own limit, so that a node can say that RDMA has failed before it is suspected itself.
_STALL_S = wire.STALL_S * 2 / 3
_ERASED_AFTER_S = 3.0
_MAX_ENGINE_CHARS, _MAX_ADDRESS = 300, 1 << 62
NODE_IS_BUSY = "every lane of the node is busy"
FAULTS = {errno.ETIME: f"no chunk came for {_STALL_S:.1f} s", errno.ECOMM: "its port did not answer, or a read failed"}


class Offer(NamedTuple):
    """What a peer needs in order to read from an agent. The addresses are the agent's own."""

    engine: str
    staging_address: int
    segment_addresses: list[int]

    @classmethod
    def parse(cls, fields: Mapping[str, Any], segments: int = 0) -> "Offer":
        """Raises RefusedError."""
        engine, staging_address = wire.field(fields, "engine", str), wire.field(fields, "staging_address", int)
        addresses = fields.get("segment_addresses", [])
        if not (
            0 < len(engine) <= _MAX_ENGINE_CHARS
            and isinstance(addresses, list)
            and len(addresses) == segments
            and all(isinstance(at, int) and 0 < at < _MAX_ADDRESS for at in (staging_address, *addresses))
        ):
            raise RefusedError("a message does not describe an RDMA agent")
        return cls(engine, staging_address, addresses)


@dataclass
class Lane:
    """One that is closed, or dropped, goes back to the agent. Only one whose transfer ended well may be given back."""

    number: int
    socket: socket.socket
    offer: Offer
    pool: "Lanes"
    erase_at: float = math.inf  # It is finite while the buffers may hold pages.

    def receiving_from(self, peer: Offer) -> tuple[int, bytes, int, float]:
        """As the native module takes it."""
        address = self.pool.address + self.pool.layout.receiving_at(self.number)
        return self.socket.fileno(), peer.engine.encode(), address, _STALL_S

    def sending(self) -> tuple[tuple[int, bytes, int, float], dict[str, object]]:
        """The same to send, with the fields that tell a node where to pull from."""
        at = self.pool.layout.sending_at(self.number)
        fields = {"engine": self.offer.engine, "staging_address": self.offer.staging_address + at}
        return (-1, b"", self.pool.address + at, 0), fields

    def probe(self, peer: Offer) -> None:
        """Pulls the page that another agent keeps for this, and checks it. Raises KVStoreError, or gives it back."""
        page = bytearray(size_bytes := len(PROBE_PAGE))
        place = wire.EXTENT.pack(0, size_bytes), array("I", [1]).tobytes(), _as_segment(page)
        lane, sources = self.receiving_from(peer), wire.SEGMENT.pack(peer.staging_address, size_bytes)
        try:
            native.receive(-1, 0, bytes(16), *place, 0, time.monotonic() + wire.STALL_S, 0, lane, sources)
        except OSError as error:
            self.close()
            raise KVStoreError(FAULTS[error.errno or errno.ECOMM]) from None
        self.give_back()
        if page != PROBE_PAGE:
            raise KVStoreError("a page changed on the way")

    def give_back(self) -> None:
        self.erase_at = min(self.erase_at, time.monotonic() + _ERASED_AFTER_S)
        self.erase_if_due()
        self.pool.add(self)

    def erase_if_due(self) -> None:
        """So that a page does not stay here after its clear or its expiry."""
        if self.erase_at <= time.monotonic():
            for at in {self.pool.layout.sending_at(self.number), self.pool.layout.receiving_at(self.number)}:
                ctypes.memset(self.pool.address + at, 0, BUFFER_BYTES)
            self.erase_at = math.inf

    def close(self) -> None:
        self.socket.shutdown(socket.SHUT_RDWR)  # A forked child may have the socket too.
        self.socket.close()


class Lanes:
    """The staging memory of one agent, and its idle lanes. The memory lasts for as long as any lane refers to this."""

    def __init__(self, layout: Layout, fd: int) -> None:
        os.ftruncate(fd, layout.size_bytes)
        self._memory = mmap.mmap(fd, layout.size_bytes, flags=mmap.MAP_SHARED | libc.MAP_POPULATE)
        self._memory.madvise(mmap.MADV_DONTDUMP)
        self._memory.write(PROBE_PAGE)
        self.layout, self.address = layout, wire.SEGMENT.unpack(_as_segment(self._memory))[0]
        self.is_starved = False  # A caller has waited in vain, so others need not until a lane comes.
        self._added_at = time.monotonic()
        self._idle: list[Lane] = []
        self._is_closed = False
        self._changed = threading.Condition()

    @property
    def all_busy_for_s(self) -> float:
        return 0 if self._idle else time.monotonic() - self._added_at

    def take(self, timeout_s: float) -> Lane | None:
        with self._changed:
            if timeout_s and not self.is_starved:
                self.is_starved = not self._changed.wait_for(lambda: self._idle, timeout_s)
            self._added_at = time.monotonic() if self._idle else self._added_at
            return self._idle.pop() if self._idle else None

    def add(self, lane: Lane) -> None:
        with self._changed:
            if self._is_closed:
                return lane.close()
            self._idle.append(lane)
            self.is_starved = False
            self._changed.notify()

    def erase_idle(self) -> None:
        with self._changed:
            now = time.monotonic()
            due = [lane for lane in self._idle if lane.erase_at <= now]
            self._idle = [lane for lane in self._idle if lane.erase_at > now]
        for lane in due:
            lane.erase_if_due()
            self.add(lane)

    def close(self) -> None:
        with self._changed:
            self._is_closed = self.is_starved = True
            while self._idle:
                self._idle.pop().close()


def _as_segment(memory: bytearray | mmap.mmap) -> bytes:
    return native.addresses_of([memoryview(memory)], True) + len(memory).to_bytes(8, "little")
