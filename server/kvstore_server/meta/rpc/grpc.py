"""Carries sessions over gRPC, as `kvstore.v1.Meta/Converse`, beside the other services. The listener relays here."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.limits import HANDSHAKE_TIMEOUT_S, MAX_FRAME_BYTES
from kvstore_server.daemon import health
from kvstore_server.meta.rpc import standard
from kvstore_server.meta.rpc.query import Queries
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
        self._name = _new_name()
        self._on_proof: dict[str, Callable[[], None]] = {}  # by gRPC's name for each relay

    async def start(self) -> None:
        self._server = grpc.aio.server(options=_OPTIONS, maximum_concurrent_rpcs=_MAX_STREAMS)
        methods: dict[str, Any] = {"Converse": grpc.stream_stream_rpc_method_handler(self._converse)}
        sessions = grpc.method_handlers_generic_handler("kvstore.v1.Meta", methods)
        queries = Queries(self._service, self._admit).handler()
        self._server.add_generic_rpc_handlers([sessions, queries, *standard.handlers(self._service)])
        self._server.add_insecure_port(f"unix-abstract:{self._name}")
        await self._server.start()

    def connect(self, on_proof: Callable[[], None]) -> tuple[socket.socket, str]:
        """A relay's socket, and the name to `forget` it by. `on_proof` is called when a stream proves the token."""
        relay, name = socket.socket(socket.AF_UNIX), _new_name()
        try:
            relay.setblocking(False)
            relay.bind("\0" + name)
            relay.connect("\0" + self._name)
        except OSError:
            relay.close()
            raise
        self._on_proof[peer := f"unix-abstract:{name}"] = on_proof
        return relay, peer

    def forget(self, peer: str) -> None:
        self._on_proof.pop(peer, None)

    async def stop(self) -> None:
        await self._server.stop(grace=None)

    def _admit(self, context: Any) -> bool:
        if on_proof := self._on_proof.get(context.peer()):
            on_proof()
        return on_proof is not None

    async def _converse(self, requests: AsyncIterator[bytes], context: Any) -> AsyncIterator[bytes]:
        # Any local process can open an abstract socket, and would then be held to none of the listener's limits.
        if (on_proof := self._on_proof.get(context.peer())) is None:
            return
        stream = _Stream()
        session = Session(self._service, stream)

        def end_unless_authenticated() -> None:
            if not session.is_authenticated:
                session.end()

        async def listen() -> None:
            try:
                with health.logged("serving a gRPC stream"):
                    async for payload in requests:
                        session.receive(payload)
                        if session.is_authenticated:
                            on_proof()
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


def _new_name() -> str:
    return f"kvstore-meta-{os.urandom(8).hex()}"


class _Stream:
    def __init__(self) -> None:
        self.replies: asyncio.Queue[bytes | None] = asyncio.Queue()

    def send(self, reply: pb.Reply) -> None:
        self.replies.put_nowait(reply.SerializeToString())

    def close(self) -> None:
        self.replies.put_nowait(None)
