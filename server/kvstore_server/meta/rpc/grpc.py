"""Carries sessions over gRPC, as `kvstore.v1.Meta/Converse`. The listener relays its callers here."""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator
from typing import Any

import grpc

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.limits import HANDSHAKE_TIMEOUT_S, MAX_FRAME_BYTES
from kvstore_proto.net import sockets
from kvstore_server.meta.rpc.session import Session
from kvstore_server.meta.service import Service

_MAX_STREAMS = 256
_IDLE_MS = int(HANDSHAKE_TIMEOUT_S * 1000)
_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_FRAME_BYTES),
    ("grpc.max_connection_idle_ms", _IDLE_MS),
    ("grpc.server_handshake_timeout_ms", _IDLE_MS),
]


class GrpcServer:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._name = f"kvstore-meta-{os.urandom(8).hex()}"

    async def start(self) -> None:
        self._server = grpc.aio.server(options=_OPTIONS, maximum_concurrent_rpcs=_MAX_STREAMS)
        methods: dict[str, Any] = {"Converse": grpc.stream_stream_rpc_method_handler(self._converse)}
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("kvstore.v1.Meta", methods)])
        self._server.add_insecure_port(f"unix-abstract:{self._name}")
        await self._server.start()

    def connect(self) -> socket.socket:
        """uvloop cannot connect to an abstract address itself."""
        return sockets.connect(socket.AF_UNIX, "\0" + self._name, time.monotonic())

    async def stop(self) -> None:
        await self._server.stop(grace=None)

    async def _converse(self, requests: AsyncIterator[bytes], _context: Any) -> AsyncIterator[bytes]:
        stream = _Stream()
        session = Session(self._service, stream)

        def end_unless_authenticated() -> None:
            if not session.is_authenticated:
                session.end()

        async def listen() -> None:
            try:
                async for payload in requests:
                    session.receive(payload)
                    await stream.replies.join()  # A peer that does not read its replies gets no more.
            finally:
                session.end()

        timer = asyncio.get_running_loop().call_later(HANDSHAKE_TIMEOUT_S, end_unless_authenticated)
        listening = asyncio.create_task(listen())
        try:
            while (reply := await stream.replies.get()) is not None:
                yield reply
                stream.replies.task_done()
        finally:
            timer.cancel()
            listening.cancel()
            session.end()


class _Stream:
    def __init__(self) -> None:
        self.replies: asyncio.Queue[bytes | None] = asyncio.Queue()

    def send(self, reply: pb.Reply) -> None:
        self.replies.put_nowait(reply.SerializeToString())

    def close(self) -> None:
        self.replies.put_nowait(None)
