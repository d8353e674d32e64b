"""The service's one port. It serves bare frames itself, and relays a caller that opens with HTTP/2 to gRPC."""

import asyncio
import socket
from typing import Any, cast

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError, UnavailableError
from kvstore_proto.limits import HANDSHAKE_TIMEOUT_S
from kvstore_proto.net import sockets, wire
from kvstore_server.daemon.listening import BACKLOG
from kvstore_server.meta.rpc.grpc import GrpcCarrier
from kvstore_server.meta.rpc.session import Conversation
from kvstore_server.meta.service import Service

_HTTP2_PREFACE = b"PRI * HT"


class FrontDoor:
    def __init__(self, service: Service, grpc: GrpcCarrier, most_connections: int) -> None:
        self.service = service
        self.grpc = grpc
        self.most_connections = most_connections
        self.guests: set[_Guest] = set()
        self.strangers: dict[_Guest, None] = {}  # have yet to prove the token; oldest first

    async def open(self, listener: socket.socket) -> asyncio.Server:
        return await asyncio.get_running_loop().create_server(lambda: _Guest(self), sock=listener, backlog=BACKLOG)


class _Guest(asyncio.Protocol):
    def __init__(self, door: FrontDoor) -> None:
        self._door = door
        self._buffer = bytearray()
        self._conversation = Conversation(door.service, self)
        self._is_paused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        door = self._door
        self._transport = cast(asyncio.Transport, transport)
        # Makes uvloop write a reply at once, where it would wait for the bookkeeping that follows it.
        self._transport.set_write_buffer_limits(0)
        sockets.tune(transport.get_extra_info("socket"))
        self._opening_timer = asyncio.get_running_loop().call_later(HANDSHAKE_TIMEOUT_S, self._transport.abort)
        door.guests.add(self)
        if len(door.guests) <= door.most_connections:
            door.strangers[self] = None
        elif oldest := next(iter(door.strangers), None):
            door.strangers[self] = None
            del door.strangers[oldest]
            oldest._transport.abort()
        else:
            self._conversation.refuse(UnavailableError(f"it has {door.most_connections} connections, the most"))

    def connection_lost(self, error: Exception | None) -> None:
        self._settle()
        self._door.guests.discard(self)
        self._conversation.end()

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        if not self._conversation.is_open and self._buffer.startswith(_HTTP2_PREFACE):
            self._hand_to_grpc()
        else:
            self._serve_frames()

    def pause_writing(self) -> None:
        """A peer that does not read its replies gets no more requests served."""
        self._is_paused = True
        self._transport.pause_reading()

    def resume_writing(self) -> None:
        self._is_paused = False
        self._transport.resume_reading()
        asyncio.get_running_loop().call_soon(self._serve_frames)

    def send(self, reply: pb.Reply) -> None:
        if not self._transport.is_closing():
            self._transport.write(wire.frame(wire.Kind.CONTROL, reply.SerializeToString()))

    def close(self) -> None:
        if self._transport.get_write_buffer_size():
            self._transport.abort()
        else:
            self._transport.close()

    def _serve_frames(self) -> None:
        buffer, conversation = self._buffer, self._conversation
        while len(buffer) >= wire.PREFIX.size and not self._is_paused and not self._transport.is_closing():
            try:
                kind, size_bytes = wire.parse_prefix(bytes(buffer[: wire.PREFIX.size]), conversation.most_bytes)
                if kind != wire.Kind.CONTROL:
                    raise RefusedError("this is the metadata service, not a node")
            except RefusedError as error:
                conversation.refuse(error)
                return
            end = wire.PREFIX.size + size_bytes
            if len(buffer) < end:
                return
            payload = bytes(buffer[wire.PREFIX.size : end])
            del buffer[:end]
            was_open = conversation.is_open
            conversation.receive(payload)
            if conversation.is_open and not was_open:
                self._settle()

    def _settle(self) -> None:
        self._opening_timer.cancel()
        self._door.strangers.pop(self, None)

    def _hand_to_grpc(self) -> None:
        """It stays a stranger here, since only gRPC sees the proof, so it gives way when the door is full."""
        self._opening_timer.cancel()
        self._transport.pause_reading()
        self._relaying = asyncio.ensure_future(self._relay())

    async def _relay(self) -> None:
        outer = self._transport
        try:
            inner, _ = await asyncio.get_running_loop().create_unix_connection(
                lambda: _Pipe(outer), sock=self._door.grpc.connect()
            )
        except OSError:
            outer.abort()
            return
        if outer.is_closing():
            inner.close()
            return
        inner.write(bytes(self._buffer))
        outer.set_protocol(_Pipe(inner, self))
        outer.resume_reading()


class _Pipe(asyncio.Protocol):
    """Copies what it receives to another transport, no faster than that takes it."""

    def __init__(self, other: asyncio.Transport, guest: _Guest | None = None) -> None:
        self._other = other
        self._guest = guest

    def data_received(self, data: Any) -> None:
        if not self._other.is_closing():
            self._other.write(data)

    def pause_writing(self) -> None:
        self._other.pause_reading()

    def resume_writing(self) -> None:
        self._other.resume_reading()

    def connection_lost(self, error: Exception | None) -> None:
        self._other.close()
        if self._guest:
            self._guest.connection_lost(error)
