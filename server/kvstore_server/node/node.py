"""Shares the core among a node's threads: one lock, and the waiting that the core asks for."""

import socket
import threading
import time
from array import array
from collections.abc import Callable, Sequence
from functools import partial

from kvstore_proto import native
from kvstore_proto.net import sockets, wire
from kvstore_server.memory import Segment
from kvstore_server.node.core import records
from kvstore_server.node.core.core import Core
from kvstore_server.node.core.effects import Result, Steps, Wait
from kvstore_server.node.core.maintenance import Maintenance
from kvstore_server.node.core.requests import Pages


class Node:
    def __init__(self, segments: Sequence[Segment]) -> None:
        self.segments = segments
        self.packed_segments = b"".join(wire.SEGMENT.pack(made.address, made.size_bytes) for made in segments)
        self.packed_fds = array("i", [made.fd for made in segments]).tobytes()
        self.core = Core([made.size_bytes for made in segments])
        self.flush: Callable[[], None] = lambda: None  # set by each session with the service
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._idle = threading.Condition(self._lock)

    def run(self, steps: Steps[Result]) -> Result:
        """Runs an operation of the core to its end."""
        with self._lock:
            try:
                effect = next(steps)
                while True:
                    if isinstance(effect, Wait):
                        (self._idle if effect.is_idle else self._changed).wait(sockets.seconds_left(effect.until))
                    else:
                        self._lock.release()  # A stalled service must hold up no reader.
                        try:
                            self.flush()
                        finally:
                            self._lock.acquire()
                    effect = steps.send(time.monotonic())
            except StopIteration as stop:
                result: Result = stop.value
                return result

    def update(self, change: Callable[[], Result], wakes_idle: bool = False) -> Result:
        """Makes a change to the core that needs no waiting, and wakes the operations that wait."""
        with self._lock:
            self._changed.notify_all()
            if wakes_idle:
                self._idle.notify_all()
            return change()

    def maintain(self) -> None:
        """Never returns. It overwrites outside the lock."""
        maintenance = Maintenance(self.core, time.monotonic())
        while True:
            extents = self.run(maintenance.begin_erase(time.monotonic()))
            native.erase(extents, self.packed_segments)
            self.update(partial(self.core.table.space.end_erase, extents))

    def receive(
        self,
        source: socket.socket,
        partition: records.Partition,
        digests: bytes,
        space: list[bytes],
        trailer_bytes: int,
    ) -> tuple[bytes, bytes]:
        """Fills reserved extents from a socket. Returns the checksums of what came, and the bytes that followed."""
        counts = array("I", [len(extents) // wire.EXTENT.size for extents in space]).tobytes()
        parts = wire.checksum_seed(*partition), digests, b"".join(space), counts
        deadline = time.monotonic() + wire.MOST_TRANSFER_S
        return native.receive(source.fileno(), *parts, self.packed_segments, trailer_bytes, deadline, wire.STALL_S)

    def check(self, pages: Pages) -> tuple[bytes, int]:
        """Checks pages that a reader could not get, outside the lock. Returns which were here and how many were bad."""
        found = zip(pages.digests, self.run(self.core.find(pages, False, time.monotonic())))
        seed = wire.checksum_seed(*pages.partition)
        damaged = [(digest, record) for digest, record in found if record and not self._is_intact(seed, digest, record)]
        return self.run(self.core.report_unreadable(pages, damaged, time.monotonic())), len(damaged)

    def _is_intact(self, seed: int, digest: bytes, record: bytes) -> bool:
        addresses, sizes = wire.pieces_of(record[records.EXTENTS], [made.address for made in self.segments])
        count = array("I", [len(sizes)]).tobytes()
        return native.checksums(seed, digest, addresses.tobytes(), sizes.tobytes(), count) == records.checksum(record)
