"""The table, shared among the threads of a node: locking, waiting for room, and waiting for the service."""

import logging
import threading
import time
from array import array
from collections import OrderedDict
from collections.abc import Sequence

from kvstore_proto import native
from kvstore_proto.net import sockets, wire
from kvstore_proto.net.wire import Status
from kvstore_proto.settings import NodeSettings
from kvstore_server.memory import Segment
from kvstore_server.node.core import records
from kvstore_server.node.core.records import Shelf
from kvstore_server.node.core.requests import Pages
from kvstore_server.node.core.table import Table
from kvstore_server.node.meta_session import MetaLink

log = logging.getLogger("kvstore")

# Less than a client allows, so that it learns that the write failed and does not take this node for frozen.
_PATIENCE_S = 0.4 * wire.TRANSFER_BASE_S
_MAX_CLAIMS = 1 << 18


class Node:
    def __init__(self, settings: NodeSettings, segments: Sequence[Segment]) -> None:
        self.segments = segments
        self.packed_segments = b"".join(wire.SEGMENT.pack(made.address, made.size_bytes) for made in segments)
        self.packed_fds = array("i", [made.fd for made in segments]).tobytes()
        self._table = Table([made.size_bytes for made in segments])
        self._changed = threading.Condition()
        self._claims: OrderedDict[tuple[Shelf, bytes], float] = OrderedDict()  # copies on their way, and until when
        self.link = MetaLink(settings, self._table, self._changed)
        self.capacity_bytes = self._table.allocator.capacity_bytes

    def find(self, pages: Pages, await_copies: bool) -> list[bytes]:
        with self._changed:
            for digest in pages.digests if await_copies else ():
                until = self._claims.get((pages.shelf, digest), 0)
                while (pages.shelf, digest) in self._claims and time.monotonic() < until:
                    self._changed.wait(sockets.seconds_left(until))
            found = self._table.find(pages.shelf, pages.digests)
        return records.of_sizes(found, pages.sizes.tobytes())

    def reserve(self, pages: Pages, footprint_bytes: int, nearest: int, as_copy: bool) -> list[bytes] | Status:
        """Room that stays the caller's until `commit` or `release`. Only the service may pick what makes way.

        A copy may ask for room too, once older copies are not enough. Otherwise a full node could never keep one.
        """
        deadline = time.monotonic() + _PATIENCE_S
        while True:
            with self._changed:
                if self._table.is_stale(pages.shelf):
                    return Status.STALE
                line = self.link.line
                if line is None and not as_copy:
                    return Status.FAILED
                if room := self._table.reserve(pages.sizes, footprint_bytes, nearest):
                    return room
                if line is None or footprint_bytes > self.capacity_bytes or time.monotonic() > deadline:
                    return Status.FULL
                if self._table.reserved_bytes + footprint_bytes > self.capacity_bytes:
                    self._changed.wait(sockets.seconds_left(deadline))  # No eviction would be enough.
                    continue
                sequence = line.reporter.ask_for_room(footprint_bytes)
            line.confirm(sequence, deadline)

    def release(self, room: list[bytes], footprint_bytes: int) -> None:
        with self._changed:
            self._table.release(room, footprint_bytes)
            self._changed.notify_all()

    def commit(self, pages: Pages, new: list[bytes], footprint_bytes: int, ticket: int, as_copy: bool) -> Status:
        """OK only once the service lists the parts, so that any client's next lookup finds them."""
        with self._changed:
            if self._table.is_stale(pages.shelf):
                self._table.release([record[records.EXTENTS] for record in new], footprint_bytes)
                return Status.STALE
            if as_copy:
                self._table.store_copies(pages.shelf, pages.digests, new, footprint_bytes)
                return Status.OK
            kept = self._table.store(pages.shelf, pages.digests, new, footprint_bytes)
            line = self.link.line
            if line is None:
                return Status.FAILED  # The next full report will bring them.
            sequence = line.reporter.stored(pages.shelf, pages.digests, kept, ticket=ticket)
        if not line.confirm(sequence, time.monotonic() + _PATIENCE_S):
            return Status.FAILED
        return Status.STALE if self._table.is_stale(pages.shelf) else Status.OK

    def check(self, pages: Pages) -> None:
        """A reader could not get these. Drops those that are bad here, and has the service unlist all that we lack."""
        with self._changed:
            found = self._table.find(pages.shelf, pages.digests)
        bad = [pair for pair in zip(pages.digests, found) if pair[1] and not self._is_intact(pages.shelf, *pair)]
        with self._changed:
            for digest, record in bad:
                self._table.drop_damaged(pages.shelf, digest, record)
            held, line = self._table.shelves.get(pages.shelf, {}), self.link.line
            lacking = [digest for digest in pages.digests if digest not in held]
            sequence = line.reporter.damaged(pages.shelf, lacking) if line and lacking else 0
        if line and sequence:
            line.confirm(sequence, time.monotonic() + _PATIENCE_S)

    def claim(self, pages: Pages) -> bytes:
        """One byte a page: 1 if the caller is to fetch it and leave a copy, 0 if it is here or another will."""
        now = time.monotonic()
        until = now + wire.transfer_timeout_s(sum(pages.sizes)) / 2
        with self._changed:
            claims = self._claims
            while claims and (len(claims) > _MAX_CLAIMS or next(iter(claims.values())) < now):
                claims.popitem(last=False)
            granted = bytearray(len(pages.digests))
            for at, (digest, record) in enumerate(zip(pages.digests, self._table.find(pages.shelf, pages.digests))):
                if not record and claims.get((pages.shelf, digest), 0) < now:
                    claims[pages.shelf, digest], granted[at] = until, 1
        return bytes(granted)

    def unclaim(self, pages: Pages) -> None:
        with self._changed:
            for digest in pages.digests:
                self._claims.pop((pages.shelf, digest), None)
            self._changed.notify_all()

    def _is_intact(self, shelf: Shelf, digest: bytes, record: bytes) -> bool:
        addresses, sizes = wire.pieces_of(record[records.EXTENTS], [made.address for made in self.segments])
        count = array("I", [len(sizes)]).tobytes()
        actual = native.checksums(wire.checksum_seed(*shelf), digest, addresses.tobytes(), sizes.tobytes(), count)
        return actual == records.checksum(record)
