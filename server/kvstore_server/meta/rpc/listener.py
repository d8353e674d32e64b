"""The service's one port. It serves bare frames itself, and relays a caller that opens with HTTP/2 to gRPC."""

import asyncio
import socket
import time
from collections.abc import Callable
from typing import cast

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError, UnavailableError
from kvstore_proto.limits import HANDSHAKE_TIMEOUT_S
from kvstore_proto.net import sockets, wire
from kvstore_server.daemon.acceptor import RETRY_S, Acceptor
from kvstore_server.daemon.connections import ConnectionLimit, shut_down
from kvstore_server.daemon.listening import most_unproved_relays
from kvstore_server.meta.rpc.grpc import GrpcServer
from kvstore_server.meta.rpc.relay import Relay
from kvstore_server.meta.rpc.session import Session
from kvstore_server.meta.service import Service

_HTTP2_PREFACE = b"PRI * HT"
_TURN_S = 0.001  # A peer that sends many requests at once then lets the others have theirs.
_MOST_HELD_BYTES = 1 << 16
_PREFIX_BYTES = wire.PREFIX.size

_Limit = ConnectionLimit["_Connection"]


def serve(listener: socket.socket, service: Service, grpc: GrpcServer, most_connections: int) -> "Server":
    limit = ConnectionLimit(most_connections, _Connection.abort)
    unproved_relays = ConnectionLimit(most_unproved_relays(most_connections), _Connection.abort)
    relay_places = asyncio.Semaphore(unproved_relays.most)
    return Server(listener, limit, lambda: _Connection(service, grpc, limit, unproved_relays, relay_places))


class Server:
    """Accepts connections until it is closed. uvloop's own server says nothing when descriptors run out."""

    def __init__(self, listener: socket.socket, limit: _Limit, make_protocol: Callable[[], "_Connection"]) -> None:
        self._listener = listener
        self._limit = limit
        self._make_protocol = make_protocol
        self._acceptor = Acceptor(listener, shut_down)
        self._loop = asyncio.get_running_loop()
        self._starting: set[asyncio.Task[None]] = set()
        self._watch()

    def close(self) -> None:
        self._loop.remove_reader(self._listener.fileno())
        self._acceptor.close()
        self._listener.close()

    def _watch(self) -> None:
        if self._listener.fileno() >= 0:
            self._loop.add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        if not self._acceptor.accept_waiting(self._admit, self._limit.has_room):
            self._loop.remove_reader(self._listener.fileno())
            self._loop.call_later(RETRY_S, self._watch)

    def _admit(self, connection: socket.socket) -> None:
        self._limit.note_opened(protocol := self._make_protocol())
        task = self._loop.create_task(self._start(connection, protocol))
        self._starting.add(task)
        task.add_done_callback(self._starting.discard)

    async def _start(self, connection: socket.socket, protocol: "_Connection") -> None:
        try:
            await self._loop.connect_accepted_socket(lambda: protocol, connection)
        except OSError:
            connection.close()
            self._limit.note_closed(protocol)


class _Connection(asyncio.Protocol):
    def __init__(
        self,
        service: Service,
        grpc: GrpcServer,
        limit: _Limit,
        unproved_relays: _Limit,
        relay_places: asyncio.Semaphore,
    ) -> None:
        self._grpc = grpc
        self._limit = limit
        self._unproved_relays = unproved_relays
        self._relay_places = relay_places
        self._buffer = bytearray()
        self._session = Session(service, self)
        self._replies: list[bytes] = []  # held back while more frames wait in the buffer
        self._is_paused = self._is_proved = self._has_more_frames = False
        self._relay: Relay | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        # This makes uvloop write a reply at once. It would otherwise wait until the access has been recorded.
        self._transport.set_write_buffer_limits(0)
        sockets.tune(transport.get_extra_info("socket"))
        self._handshake_timer = asyncio.get_running_loop().call_later(HANDSHAKE_TIMEOUT_S, self.abort)
        if not self._limit.admit(self):
            self._session.refuse(UnavailableError(f"it has {self._limit.most} connections, the most"))

    def connection_lost(self, error: Exception | None) -> None:
        self._limit.note_closed(self)
        self._handshake_timer.cancel()
        self._limit.remove(self)
        self._unproved_relays.remove(self)
        if self._relay:
            self._relay.close()
        try:
            self._session.end()
        finally:
            # Both refer back to this object, and the service does not look for cycles among its old objects.
            self._relay = None
            del self._session

    def abort(self) -> None:
        self._transport.abort()

    def data_received(self, data: bytes) -> None:
        if self._relay:
            return self._relay.from_caller(data)
        self._buffer += data
        if not self._is_proved and self._buffer.startswith(_HTTP2_PREFACE):
            self._unproved_relays.admit(self)
            self._relay = Relay(self._transport, bytes(self._buffer), self._grpc, self._relay_places, self._note_proof)
            self._buffer.clear()
        else:
            self._serve_frames()

    def pause_writing(self) -> None:
        """A peer that does not read its replies gets no more requests served."""
        if self._relay:
            return self._relay.set_caller_busy(True)
        self._is_paused = True
        self._transport.pause_reading()

    def resume_writing(self) -> None:
        if self._relay:
            return self._relay.set_caller_busy(False)
        self._is_paused = False
        asyncio.get_running_loop().call_soon(self._take_next_turn)

    def send(self, reply: pb.Reply) -> None:
        self._replies.append(wire.frame(wire.Kind.CONTROL, reply.SerializeToString()))
        if not self._has_more_frames:
            self._flush()

    def close(self) -> None:
        self._flush()
        if self._transport.get_write_buffer_size():
            self._transport.abort()
        else:
            self._transport.close()

    def _flush(self) -> None:
        if self._replies and not self._transport.is_closing():
            self._transport.write(b"".join(self._replies))
        self._replies.clear()

    def _serve_frames(self) -> None:
        """The replies to frames that came together leave together, since a write costs as much as a small request."""
        buffer, session, turn_ends_at = self._buffer, self._session, time.monotonic() + _TURN_S
        try:
            while len(buffer) >= _PREFIX_BYTES and not self._is_paused and not self._transport.is_closing():
                kind, size_bytes = wire.parse_prefix(buffer, session.most_bytes)
                if kind != wire.Kind.CONTROL:
                    raise RefusedError("this is the metadata service, not a node")
                if len(buffer) < (end := _PREFIX_BYTES + size_bytes):
                    break
                payload = bytes(buffer[_PREFIX_BYTES:end])
                del buffer[:end]
                self._has_more_frames = bool(buffer) and sum(map(len, self._replies)) < _MOST_HELD_BYTES
                session.receive(payload)
                if not self._is_proved and session.is_authenticated:
                    self._note_proof()
                if buffer and time.monotonic() > turn_ends_at and not self._transport.is_closing():
                    self._transport.pause_reading()
                    asyncio.get_running_loop().call_soon(self._take_next_turn)
                    break
        except RefusedError as error:
            session.refuse(error)
        finally:
            self._has_more_frames = False
            if self._replies:
                self._flush()

    def _take_next_turn(self) -> None:
        if not self._is_paused and not self._transport.is_closing():
            self._transport.resume_reading()
            self._serve_frames()

    def _note_proof(self) -> None:
        self._is_proved = True
        self._handshake_timer.cancel()
        self._limit.authenticate(self)
        self._unproved_relays.remove(self)
