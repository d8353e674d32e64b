"""Copies bytes between a caller who speaks HTTP/2 and the gRPC server, no faster than the other side takes them."""

import asyncio
import math
from collections.abc import Callable

from kvstore_proto.limits import MAX_HANDSHAKE_BYTES
from kvstore_server.meta.rpc.grpc import GrpcServer

# gRPC buffers a whole message before we see it. So until the token is proved it gets only enough for a handshake.
_UNPROVED_BYTES = 4 * MAX_HANDSHAKE_BYTES


class Relay(asyncio.Protocol):
    """It is the protocol of the connection to gRPC. The caller's own protocol passes its events here.

    It holds one of `places` until the token is proved or gRPC has closed its end. gRPC closes on threads of its own,
    so callers who come and go quickly could otherwise leave it with any number of descriptors.
    """

    def __init__(
        self,
        caller: asyncio.Transport,
        first: bytes,
        grpc: GrpcServer,
        places: asyncio.Semaphore,
        on_proof: Callable[[], None],
    ) -> None:
        self._caller = caller
        self._grpc = grpc
        self._on_proof = on_proof
        self._inner: asyncio.Transport | None = None
        self._name = ""
        self._held = first
        self._allowed_bytes: float = _UNPROVED_BYTES
        self._is_grpc_busy = False
        self._is_settled = asyncio.Event()
        self._forward()
        self._connecting = asyncio.create_task(self._connect(places))

    def from_caller(self, data: bytes) -> None:
        self._held += data
        self._forward()

    def set_caller_busy(self, is_busy: bool) -> None:
        if self._inner and not self._inner.is_closing():
            (self._inner.pause_reading if is_busy else self._inner.resume_reading)()

    def close(self) -> None:
        self._grpc.forget(self._name)
        if not self._name:  # It is still waiting for a place.
            self._connecting.cancel()
        elif self._inner and self._is_settled.is_set():
            self._inner.close()
        elif self._inner and not self._inner.is_closing():
            self._inner.write_eof()
            self._inner.resume_reading()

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
        self._is_settled.set()
        self._caller.close()

    async def _connect(self, places: asyncio.Semaphore) -> None:
        async with places:
            try:
                connection, self._name = self._grpc.connect(self._note_proof)
                self._inner, _ = await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=connection)
            except OSError:
                self._caller.abort()
                return
            if self._caller.is_closing():
                self.close()
            else:
                self._forward()
            await self._is_settled.wait()

    def _note_proof(self) -> None:
        if self._allowed_bytes < math.inf and not self._caller.is_closing():
            self._allowed_bytes = math.inf
            self._is_settled.set()
            self._on_proof()
            self._forward()

    def _forward(self) -> None:
        if self._caller.is_closing():
            return
        if self._inner and not self._inner.is_closing():
            size_bytes = int(min(len(self._held), self._allowed_bytes))
            data, self._held = self._held[:size_bytes], self._held[size_bytes:]
            self._allowed_bytes -= size_bytes
            self._inner.write(data)
        must_wait = self._held or self._is_grpc_busy
        (self._caller.pause_reading if must_wait else self._caller.resume_reading)()
