"""The service's RPC layer in this process, over real sockets, in bare frames and over gRPC."""

import asyncio
import contextlib
import json
import socket
import threading

import grpc
import pytest

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import KVStoreError, RefusedError, UnavailableError
from kvstore_proto.limits import MAX_HANDSHAKE_BYTES
from kvstore_proto.net import control, wire
from kvstore_proto.pages.epochs import Epochs
from kvstore_proto.settings import MetaSettings
from kvstore_server.meta.rpc import listener
from kvstore_server.meta.rpc.grpc import GrpcServer
from kvstore_server.meta.service import Service
from tests.server.meta.model import MODEL, PAGE, chain

TOKEN = "a token for these tests"
TERM, MOST_CONNECTIONS = 7, 4
LOOKUP = pb.Lookup(namespace=MODEL, digests=b"".join(chain("a", 3)), parts=[PAGE])


class Caller:
    async def call(self, **request):
        await self.send(pb.Request(**request).SerializeToString())
        return control.accepted(await self.receive())

    async def shake_hands(self, token=TOKEN):
        """Runs the clients' own handshake, which blocks, on a thread."""
        loop = asyncio.get_running_loop()

        async def exchange(request):
            await self.send(request.SerializeToString())
            return await self.receive()

        def call(request):
            return asyncio.run_coroutine_threadsafe(exchange(request), loop).result(30)

        return (await asyncio.to_thread(control.open_session, call, token.encode())).welcome["term"]


class InFrames(Caller):
    async def open(self, port):
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", port)

    async def send(self, payload):
        self.writer.write(wire.frame(wire.Kind.CONTROL, payload))

    async def receive(self):
        """None once the service has closed the session."""
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionResetError):
            *_, size_bytes = wire.PREFIX.unpack(await self.reader.readexactly(wire.PREFIX.size))
            return pb.Reply.FromString(await self.reader.readexactly(size_bytes))

    async def close(self):
        self.writer.close()


class OverGrpc(Caller):
    async def open(self, port):
        self.channel = grpc.aio.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
        self.stream = self.channel.stream_stream("/kvstore.v1.Meta/Converse")()

    async def send(self, payload):
        await self.stream.write(payload)

    async def receive(self):
        payload = await self.stream.read()
        return None if payload is grpc.aio.EOF else pb.Reply.FromString(payload)

    async def close(self):
        await self.channel.close()


class Served:
    def __init__(self, stack):
        self.service = Service(MetaSettings(token=TOKEN))
        self.save = lambda epochs: None
        self.service.lead(TERM, Epochs(), lambda epochs: self.save(epochs))
        self._stack = stack

    async def start(self):
        server = GrpcServer(self.service)
        await server.start()
        self._stack.push_async_callback(server.stop)
        port = socket.create_server(("127.0.0.1", 0))
        self._port = port.getsockname()[1]
        self._stack.callback(listener.serve(port, self.service, server, MOST_CONNECTIONS).close)
        self._stack.callback(self.service.resign)

    async def connect(self, kind=InFrames):
        caller = kind()
        await caller.open(self._port)
        self._stack.push_async_callback(caller.close)
        return caller

    async def session(self, kind=InFrames):
        caller = await self.connect(kind)
        assert await caller.shake_hands() == TERM
        return caller

    async def node(self, kind=InFrames):
        caller = await self.session(kind)
        assert (await caller.call(register={"node": {"incarnation": 1, "capacity_bytes": 1 << 20}})).HasField("orders")
        return caller


@pytest.fixture
async def served():
    async with contextlib.AsyncExitStack() as stack:
        served = Served(stack)
        await served.start()
        yield served


@pytest.fixture(params=[InFrames, OverGrpc])
def kind(request):
    return request.param


async def test_a_lookup_finds_what_a_node_reported_and_is_counted(served, kind):
    node, client = await served.node(kind), await served.session(kind)
    stored = pb.Parts(namespace=MODEL, part=PAGE, digests=chain("a", 1)[0], parents=bytes(16), sizes=b"\x40\0\0\0")
    assert (await node.call(report=pb.Report(sequence=1, stored=[stored]))).orders.acked_sequence == 1
    reply = await client.call(lookup=LOOKUP)
    (number,) = reply.roster.nodes
    assert reply.found.holders == [number.to_bytes(2, "little") + bytes(4)]
    stats = json.loads((await client.call(inspect={"question": "stats"})).inspection.answer)
    assert (stats["pages"], stats["lookup_pages"], stats["hit_pages"]) == (1, 3, 1)


async def test_nothing_is_served_before_the_handshake(served, kind):
    caller = await served.connect(kind)
    with pytest.raises(RefusedError, match="opens with Hello"):
        await caller.call(lookup=LOOKUP)
    assert await caller.receive() is None


async def test_a_wrong_token_is_refused(served, kind):
    caller = await served.connect(kind)
    with pytest.raises(RefusedError, match="the token is not"):
        await caller.shake_hands("another token altogether")
    assert await caller.receive() is None


async def test_a_large_message_is_refused_before_the_handshake(served, kind):
    with pytest.raises(RefusedError, match=f"the most is {MAX_HANDSHAKE_BYTES}"):
        await (await served.connect(kind)).call(hello={"nonce": bytes(MAX_HANDSHAKE_BYTES)})


async def test_a_caller_that_never_shakes_hands_is_closed(served, monkeypatch):
    monkeypatch.setattr(listener, "HANDSHAKE_TIMEOUT_S", 0.05)
    assert await (await served.connect()).receive() is None


async def test_a_client_goes_on_after_a_wrong_request_but_not_after_a_malformed_one(served, kind):
    client = await served.session(kind)
    with pytest.raises(RefusedError, match="0 parts in a lookup"):
        await client.call(lookup={"namespace": MODEL})
    assert (await client.call(lookup=LOOKUP)).HasField("found")
    await client.send(b"\xff")
    assert "malformed" in (await client.receive()).refusal.message
    assert await client.receive() is None


async def test_a_node_leaves_the_map_when_its_connection_closes(served, kind):
    node, client = await served.node(kind), await served.session()
    assert (await client.call(list_nodes={})).roster.nodes
    await node.close()
    while (await client.call(list_nodes={})).roster.nodes:
        await asyncio.sleep(0.01)


async def test_a_former_leader_closes_its_nodes_and_sends_callers_elsewhere(served, kind):
    node, client = await served.node(kind), await served.session(kind)
    served.service.resign()
    assert await node.receive() is None
    with pytest.raises(UnavailableError, match="no longer the leader"):
        await client.call(lookup=LOOKUP)
    with pytest.raises(UnavailableError, match="standby"):
        await (await served.connect(kind)).shake_hands()


async def test_lookups_go_on_while_a_clear_is_saved_and_a_failed_save_is_reported(served):
    is_saving, may_fail = threading.Event(), threading.Event()

    def save(epochs):
        is_saving.set()
        may_fail.wait(30)
        raise KVStoreError("the disk is full")

    served.save = save
    admin, client = await served.session(), await served.session()
    clearing = asyncio.create_task(admin.call(clear={}))
    assert await asyncio.to_thread(is_saving.wait, 30)
    assert (await client.call(lookup=LOOKUP)).found.epoch == 0
    may_fail.set()
    with pytest.raises(RefusedError, match="the disk is full"):
        await clearing
    served.save = lambda epochs: None
    assert (await admin.call(clear={})).HasField("done")
    assert (await client.call(lookup=LOOKUP)).found.epoch > 0


async def test_a_save_that_fails_unexpectedly_does_not_block_later_clears(served):
    def save(epochs):
        raise RuntimeError("can't start new thread")

    served.save = save
    admin = await served.session()
    with pytest.raises(RefusedError, match="new thread"):
        await asyncio.wait_for(admin.call(clear={}), 30)
    served.save = lambda epochs: None
    assert (await admin.call(clear={})).HasField("done")


async def test_frames_are_served_in_order_however_the_bytes_arrive(served):
    client = await served.session()
    frames = control.framed(pb.Request(lookup=LOOKUP)) + control.framed(pb.Request(list_nodes={}))
    client.writer.write(frames)
    for byte in frames:
        client.writer.write(bytes([byte]))
        await asyncio.sleep(0)
    assert [(await client.receive()).WhichOneof("kind") for _ in range(4)] == ["found", "done"] * 2


async def test_at_the_limit_only_an_unauthenticated_connection_gives_way(served):
    idle = await served.connect()
    sessions = [await served.session() for _ in range(MOST_CONNECTIONS)]
    assert await idle.receive() is None
    assert f"{MOST_CONNECTIONS} connections" in (await (await served.connect()).receive()).refusal.message
    for session in sessions:
        assert (await session.call(list_nodes={})).HasField("done")


async def test_requests_that_come_together_are_answered_in_order_though_the_last_is_cut_short(served):
    client = await served.session()
    lookups = [pb.Lookup(namespace=MODEL, digests=bytes(16 * pages), parts=[PAGE]) for pages in range(1, 201)]
    frames = b"".join(control.framed(pb.Request(lookup=lookup)) for lookup in lookups)
    client.writer.write(frames[:-5])
    assert [len((await client.receive()).found.holders[0]) // 2 for _ in lookups[:-1]] == list(range(1, 200))
    client.writer.write(frames[-5:] + wire.frame(wire.Kind.CONTROL, b"\xff") + frames[:100])
    assert (await client.receive()).HasField("found") and "malformed" in (await client.receive()).refusal.message
    assert await client.receive() is None
