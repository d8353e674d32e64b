"""Serves one client on a thread of its own. docs/protocol.md describes the exchanges."""

import math
import socket
import time
from array import array
from functools import partial
from typing import Any, NamedTuple

from kvstore_proto import native
from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import HANDSHAKE_TIMEOUT_S, MAX_HANDSHAKE_BYTES, most_reserved_bytes
from kvstore_proto.net import auth, sockets, wire
from kvstore_proto.net.wire import ENTRY, Kind, Status, field
from kvstore_proto.settings import Tokens
from kvstore_server.node.core import records
from kvstore_server.node.core.checks import check
from kvstore_server.node.core.disk.reads import Asking
from kvstore_server.node.core.disk.staging import Lease
from kvstore_server.node.core.requests import MAX_REQUEST_BYTES, Pages, follow_of, last_use_of, pages_of, parents_of
from kvstore_server.node.node import Node
from kvstore_server.node.rdma import Rdma


class Identity(NamedTuple):
    incarnation: int
    tokens: Tokens
    rdma: Rdma


class Connection:
    def __init__(self, node: Node, identity: Identity, connection: socket.socket) -> None:
        self._node = node
        self._identity = identity
        connection.setblocking(False)
        sockets.tune(connection)
        self._socket = connection
        self._shares_memory = connection.family == socket.AF_UNIX
        self._lease, self._version = Lease(), wire.OLDEST_VERSION

    def shake_hands(self) -> auth.Handshake:
        deadline = time.monotonic() + HANDSHAKE_TIMEOUT_S
        incarnation = self._identity.incarnation
        hello = self._receive(MAX_HANDSHAKE_BYTES, deadline)
        # The Unix socket's permissions are its only guard.
        tokens = () if self._shares_memory else self._identity.tokens.accepted
        handshake = auth.Handshake(hello, tokens, auth.node_name(incarnation))
        if field(hello, "incarnation", int) != incarnation:
            raise RefusedError("another node has this address: the one asked for has ended, or advertise_url is wrong")
        self._reply(**handshake.challenge)
        welcome = handshake.welcome(self._receive(MAX_HANDSHAKE_BYTES, deadline))
        self._reply(**welcome, **self._identity.rdma.welcome(), has_feed=True)
        return handshake

    def serve(self, handshake: auth.Handshake) -> None:
        """Ends by raising: OSError when the client has gone, RefusedError when it is at fault."""
        self._version = handshake.challenge["version"]
        try:
            self._serve(handshake)
        finally:
            self._end_lease()

    def refuse(self, reason: str) -> None:
        self._reply(refusal=reason)

    def _serve(self, handshake: auth.Handshake) -> None:
        while True:
            request = self._receive(MAX_REQUEST_BYTES, math.inf)
            if not handshake.still_holds(self._identity.tokens.accepted, field(request, "mac", bytes, b"")):
                raise RefusedError("the token that opened this connection has been retired. Switch to the new one.")
            match field(request, "op", str):
                case "read":
                    self._read(request, pages_of(request))
                case "write":
                    self._end_lease()
                    self._write(request, pages_of(request))
                case "check":
                    held, damaged = self._node.run(check(self._node.core, self._node.memory, pages_of(request)))
                    self._reply(held=held, damaged=damaged)
                case "claim":
                    begin = partial(self._node.core.begin_copies, pages_of(request), time.monotonic())
                    self._reply(granted=self._node.update(begin))
                case "unclaim":
                    self._node.update(partial(self._node.core.end_copies, pages_of(request)))
                    self._reply()
                case "follow":
                    self._reply(**self._node.update(partial(self._node.core.follow, follow_of(request))))
                case "ping":
                    self._end_lease()
                    self._reply()
                case "probe":
                    self._identity.rdma.probe(request)
                    self._reply()
                case "segments" if self._shares_memory:
                    socket.send_fds(self._socket, [b"\0"], [made.fd for made in self._node.segments])
                case unknown:
                    raise RefusedError(f"this node does not serve {unknown[:32]!r} here. If it is new, upgrade it.")

    def _read(self, request: dict[str, Any], pages: Pages) -> None:
        # Nothing in DRAM is pinned. If a part is dropped and its space reused meanwhile, the reader's checksum fails.
        node, awaits_copies = self._node, bool(request.get("await_copies"))
        if disk := None if awaits_copies else node.disk:
            found = node.run(disk.reads.find(pages, self._lease, Asking.of(request, self._version)))
        else:
            found = node.run(node.core.find(pages, awaits_copies, time.monotonic()))
            found = records.of_sizes(found, pages.sizes.tobytes())
        is_done = False
        if self._shares_memory or request.get("extents_only"):
            self._send(wire.frame(Kind.ENTRIES, records.entries_with_extents(found)))
        else:
            # A socket goes on reading what `sendfile` gave it. An old reader will not say when it has them all, so its
            # staged pages are copied instead, and its lease can end at once.
            is_done = self._version < wire.ASKS_AGAIN_SINCE
            head = wire.frame(Kind.ENTRIES, records.entries_without_extents(found))
            extents = records.extents_of(found)
            self._send(head, extents, node.packed_dram_fds if is_done else node.packed_fds)
        if is_done:
            self._end_lease()
        elif disk and self._lease.is_open:
            node.update(partial(disk.reads.extend, self._lease, len(found)))

    def _end_lease(self) -> None:
        if self._node.disk and self._lease.is_open:
            self._node.update(partial(self._node.disk.staging.release, self._lease))

    def _write(self, request: dict[str, Any], pages: Pages) -> None:
        node, parents, as_copy = self._node, parents_of(request, pages), bool(request.get("as_copy"))
        ticket, nearest = field(request, "ticket", int, 0), field(request, "segment", int, 0) % node.dram_segments
        footprint_bytes, used_at = sum(wire.footprints(pages.sizes)), last_use_of(request, time.monotonic())
        if footprint_bytes > (most_bytes := most_reserved_bytes(node.core.capacity_bytes)) and len(pages.sizes) > 1:
            raise RefusedError(f"a write takes {footprint_bytes} bytes; the most is {most_bytes}")
        space = node.run(node.core.reserve(pages, footprint_bytes, nearest, as_copy, time.monotonic()))
        if isinstance(space, Status):
            outcome = space
        else:
            outcome, checksums = Status.CORRUPT, None
            try:
                checksums = self._fill(request, pages, space)
            finally:
                if checksums is None:
                    node.update(partial(node.core.release, space, footprint_bytes))
            if checksums is not None:
                now, is_move = time.monotonic(), used_at is not None
                new = records.make(
                    pages.sizes, parents, array("I", checksums), space, now if used_at is None else used_at
                )
                outcome = node.run(node.core.commit(pages, new, footprint_bytes, ticket, as_copy, now, is_move))
        if as_copy:
            node.update(partial(node.core.end_copies, pages))
        self._send(wire.frame(Kind.ENTRIES, ENTRY.pack(outcome, 0, 0) * len(pages.sizes)))

    def _fill(self, request: dict[str, Any], pages: Pages, space: list[bytes]) -> bytes | None:
        """Has the writer fill the space, and returns its checksums. None if bytes changed on the wire."""
        count = len(space)
        if self._shares_memory:
            # No deadline, not even to send: a paused writer may wake and write at any time until it disconnects.
            sockets.send(self._socket, wire.frame(Kind.ENTRIES, records.entries_to_fill(space)), math.inf)
            return sockets.receive(self._socket, 4 * count, math.inf)
        with self._identity.rdma.pulling(request, sum(pages.sizes)) as staged:
            self._send(wire.frame(Kind.ENTRIES, ENTRY.pack(Status.OK, 0, 0) * count))
            received, stated = self._node.receive(
                self._socket, pages.partition, pages.packed_digests, space, 4 * count, staged
            )
        return stated if received == stated else None

    def _receive(self, most_bytes: int, deadline: float) -> dict[str, Any]:
        return wire.parse_message(sockets.receive_frame(self._socket, most_bytes, deadline))

    def _reply(self, **fields: object) -> None:
        self._send(wire.message(fields))

    def _send(self, frame: bytes, extents: bytes = b"", fds: bytes = b"") -> None:
        node, deadline = self._node, time.monotonic() + wire.MOST_TRANSFER_S
        native.send(
            self._socket.fileno(), frame, extents, node.memory.packed, fds or node.packed_fds, deadline, wire.STALL_S
        )
