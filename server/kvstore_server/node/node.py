"""Shares the core among a node's threads: one lock, and the waiting that the core asks for."""

import socket
import threading
import time
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from kvstore_proto import native
from kvstore_proto.net import sockets, wire
from kvstore_server.memory import Segment
from kvstore_server.node.core import records
from kvstore_server.node.core.core import Core
from kvstore_server.node.core.disk.tier import Tier
from kvstore_server.node.core.effects import Io, Result, Steps, Wait
from kvstore_server.node.core.maintenance import Maintenance
from kvstore_server.node.segment_memory import SegmentMemory


class Node:
    def __init__(self, dram: Sequence[Segment], staging: Sequence[Segment] = ()) -> None:
        self.segments, self.dram_segments = [*dram, *staging], len(dram)
        self.memory = SegmentMemory([(made.address, made.size_bytes) for made in self.segments])
        self.packed_fds = array("i", [made.fd for made in self.segments]).tobytes()
        self.packed_dram_fds = array("i", [made.fd for made in dram] + [-1] * len(staging)).tobytes()
        self.core = Core([made.size_bytes for made in dram], [made.numa_node for made in dram])
        self.disk: Tier | None = None
        self.flush: Callable[[], None] = lambda: None  # set by each session with the service
        self._lock = threading.Lock()
        self._changed, self._idle = self.make_condition(), self.make_condition()

    def make_condition(self) -> threading.Condition:
        return threading.Condition(self._lock)

    def run(self, steps: Steps[Result]) -> Result:
        """Runs an operation of the core to its end."""
        with self._lock:
            try:
                effect = next(steps)
                while True:
                    if isinstance(effect, Wait):
                        condition = effect.condition or (self._idle if effect.is_idle else self._changed)
                        cast(threading.Condition, condition).wait(sockets.seconds_left(effect.until))
                    else:
                        self._lock.release()  # A stalled service or drive must hold up no reader.
                        try:
                            effect.run() if isinstance(effect, Io) else self.flush()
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
            self.memory.erase(extents)
            self.update(partial(self.core.table.space.end_erase, extents))

    def receive(
        self,
        source: socket.socket,
        partition: records.Partition,
        digests: bytes,
        space: list[bytes],
        trailer_bytes: int,
        staged: tuple[Any, ...] = (),
    ) -> tuple[bytes, bytes]:
        """Fills reserved extents from a socket. Returns the checksums of what came, and the bytes that followed."""
        counts = array("I", [len(extents) // wire.EXTENT.size for extents in space]).tobytes()
        parts = wire.checksum_seed(*partition), digests, b"".join(space), counts
        deadline = time.monotonic() + wire.MOST_TRANSFER_S
        return native.receive(
            source.fileno(), *parts, self.memory.packed, trailer_bytes, deadline, wire.STALL_S, *staged
        )
