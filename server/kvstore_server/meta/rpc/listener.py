"""The service's one port. It serves bare frames itself, and relays a caller that opens with HTTP/2 to gRPC."""

import asyncio
import socket
import time
from typing import Any, cast

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError, UnavailableError
from kvstore_proto.limits import HANDSHAKE_TIMEOUT_S
from kvstore_proto.net import sockets, wire
from kvstore_server.daemon.connections import ConnectionLimit
from kvstore_server.daemon.listening import BACKLOG
from kvstore_server.meta.rpc.grpc import GrpcServer
from kvstore_server.meta.rpc.session import Session
from kvstore_server.meta.service import Service

_HTTP2_PREFACE = b"PRI * HT"
_TURN_S = 0.001  # A peer that sends many requests at once then lets the others have theirs.


async def serve(listener: socket.socket, service: Service, grpc: GrpcServer, most_connections: int) -> asyncio.Server:
    limit = ConnectionLimit(most_connections, _Connection.abort)
    loop = asyncio.get_running_loop()
    return await loop.create_server(lambda: _Connection(service, grpc, limit), sock=listener, backlog=BACKLOG)


class _Connection(asyncio.Protocol):
    def __init__(self, service: Service, grpc: GrpcServer, limit: "ConnectionLimit[_Connection]") -> None:
        self._grpc = grpc
        self._limit = limit
        self._buffer = bytearray()
        self._session = Session(service, self)
        self._is_paused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        # This makes uvloop write a reply at once. It would otherwise wait until the access has been recorded.
        self._transport.set_write_buffer_limits(0)
        sockets.tune(transport.get_extra_info("socket"))
        self._handshake_timer = asyncio.get_running_loop().call_later(HANDSHAKE_TIMEOUT_S, self.abort)
        if not self._limit.admit(self):
            self._session.refuse(UnavailableError(f"it has {self._limit.most} connections, the most"))

    def connection_lost(self, error: Exception | None) -> None:
        self._handshake_timer.cancel()
        self._limit.remove(self)
        self._session.end()

    def abort(self) -> None:
        self._transport.abort()

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        if not self._session.is_authenticated and self._buffer.startswith(_HTTP2_PREFACE):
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
        buffer, session, turn_ends_at = self._buffer, self._session, time.monotonic() + _TURN_S
        while len(buffer) >= wire.PREFIX.size and not self._is_paused and not self._transport.is_closing():
            if time.monotonic() > turn_ends_at:
                self._transport.pause_reading()
                asyncio.get_running_loop().call_soon(self._take_next_turn)
                return
            try:
                kind, size_bytes = wire.parse_prefix(bytes(buffer[: wire.PREFIX.size]), session.most_bytes)
                if kind != wire.Kind.CONTROL:
                    raise RefusedError("this is the metadata service, not a node")
            except RefusedError as error:
                session.refuse(error)
                return
            end = wire.PREFIX.size + size_bytes
            if len(buffer) < end:
                return
            payload = bytes(buffer[wire.PREFIX.size : end])
            del buffer[:end]
            was_authenticated = session.is_authenticated
            session.receive(payload)
            if session.is_authenticated and not was_authenticated:
                self._handshake_timer.cancel()
                self._limit.authenticate(self)

    def _take_next_turn(self) -> None:
        if not self._is_paused and not self._transport.is_closing():
            self._transport.resume_reading()
            self._serve_frames()

    def _hand_to_grpc(self) -> None:
        """Only gRPC sees the handshake, so the connection counts as unauthenticated under the limit."""
        self._handshake_timer.cancel()
        self._transport.pause_reading()
        self._relaying = asyncio.ensure_future(self._relay())

    async def _relay(self) -> None:
        outer = self._transport
        try:
            inner, _ = await asyncio.get_running_loop().create_unix_connection(
                lambda: _Pipe(outer), sock=self._grpc.connect()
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

    def __init__(self, other: asyncio.Transport, connection: _Connection | None = None) -> None:
        self._other = other
        self._connection = connection

    def data_received(self, data: Any) -> None:
        if not self._other.is_closing():
            self._other.write(data)

    def pause_writing(self) -> None:
        self._other.pause_reading()

    def resume_writing(self) -> None:
        self._other.resume_reading()

    def connection_lost(self, error: Exception | None) -> None:
        self._other.close()
        if self._connection:
            self._connection.connection_lost(error)
