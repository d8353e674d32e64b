"""Copies bytes between a caller who speaks HTTP/2 and the gRPC server, no faster than the other side takes them."""

import asyncio
import math
from collections.abc import Callable

from kvstore_proto.limits import MAX_HANDSHAKE_BYTES
from kvstore_server.meta.rpc.grpc import GrpcServer

# gRPC buffers a whole message before we see it. So until the token is proved it gets only enough for a handshake.
_UNPROVED_BYTES = 4 * MAX_HANDSHAKE_BYTES


class Relay(asyncio.Protocol):
    """It is the protocol of the connection to gRPC. The caller's own protocol passes its events here."""

    def __init__(self, caller: asyncio.Transport, first: bytes, grpc: GrpcServer, on_proof: Callable[[], None]) -> None:
        self._caller = caller
        self._grpc = grpc
        self._on_proof = on_proof
        self._inner: asyncio.Transport | None = None
        self._name = ""
        self._held = first
        self._allowed_bytes: float = _UNPROVED_BYTES
        self._is_grpc_busy = False
        self._forward()
        self._connecting = asyncio.create_task(self._connect())

    def from_caller(self, data: bytes) -> None:
        self._held += data
        self._forward()

    def set_caller_busy(self, is_busy: bool) -> None:
        if self._inner and not self._inner.is_closing():
            (self._inner.pause_reading if is_busy else self._inner.resume_reading)()

    def close(self) -> None:
        self._grpc.forget(self._name)
        if self._inner:
            self._inner.close()

    def data_received(self, data: bytes) -> None:
        if not self._caller.is_closing():
            self._caller.write(data)

    def pause_writing(self) -> None:
        self._is_grpc_busy = True

    def resume_writing(self) -> None:
        self._is_grpc_busy = False
        self._forward()

    def connection_lost(self, error: Exception | None) -> None:
        self._inner = None
        self._caller.close()

    async def _connect(self) -> None:
        try:
            connection, self._name = self._grpc.connect(self._note_proof)
            self._inner, _ = await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=connection)
        except OSError:
            self._caller.abort()
        if self._caller.is_closing():
            self.close()
        else:
            self._forward()

    def _note_proof(self) -> None:
        if self._allowed_bytes < math.inf and not self._caller.is_closing():
            self._allowed_bytes = math.inf
            self._on_proof()
            self._forward()

    def _forward(self) -> None:
        if self._inner and not self._inner.is_closing():
            size_bytes = int(min(len(self._held), self._allowed_bytes))
            data, self._held = self._held[:size_bytes], self._held[size_bytes:]
            self._allowed_bytes -= size_bytes
            self._inner.write(data)
        if not self._caller.is_closing():
            must_wait = self._held or self._is_grpc_busy
            (self._caller.pause_reading if must_wait else self._caller.resume_reading)()
