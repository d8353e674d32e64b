"""Simulated nodes and ranks around one real metadata service. They send real messages and move no page bytes."""

import asyncio
import contextlib
import ctypes
import itertools
import random
import time
from array import array
from collections import deque
from typing import NamedTuple

from kvstore_client.core.maintenance import report_pause_s
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.limits import MAX_LOOKUP_STEP_PAGES
from kvstore_proto.net import control, sockets, wire
from kvstore_proto.net.slots import into_slot
from kvstore_proto.pages.digests import NO_DIGEST, count_digests, slice_digests
from kvstore_proto.pages.holders import ALREADY_STORED, NOBODY, leading, presence, ranges
from kvstore_proto.pages.names import Namespace, Part
from kvstore_proto.settings import Address
from kvstore_server.node.core.reporter import HEARTBEAT_S
from tests.support import raw

MODEL, PART_BYTES, LOOKUP_PAGES = Namespace("scale", page_tokens=64).encoded, 1 << 20, 128
_RELEASED_HEARTBEAT_S, _RELEASED_REPORT_S = 0.4, 1.0


class Shape(NamedTuple):
    parts: int
    nodes: int
    ranks: int
    shards: int
    chain_pages: int
    write_pages: int


def digests_of(chain, pages):
    return random.Random(chain).randbytes(16 * pages)


def cpu_s(pid):
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


class Line(asyncio.Protocol):
    """A session in which every request but Usage gets one reply, in order."""

    async def open(self, cluster, version):
        self.version, self._buffer, self._waiting = version, bytearray(), deque()
        connection = sockets.dial(Address.parse(cluster.url), raw.deadline())

        def call(request):
            if request.HasField("hello"):
                request.hello.newest_version = version
            return raw.ask_meta(connection, request)

        await asyncio.to_thread(control.open_session, call, None)
        self._transport, _ = await asyncio.get_running_loop().create_connection(lambda: self, sock=connection)
        return self

    def close(self):
        self._transport.close()

    def send(self, request):
        if not self._transport.is_closing():
            self._transport.write(control.framed(request))

    def ask(self, request):
        self.send(request)
        self._waiting.append(asyncio.get_running_loop().create_future())
        return self._waiting[-1]

    def data_received(self, data):
        self._buffer += data
        while len(self._buffer) >= 8 and len(self._buffer) >= (end := 8 + wire.PREFIX.unpack_from(self._buffer)[-1]):
            reply = control.accepted(pb.Reply.FromString(bytes(self._buffer[8:end])))
            del self._buffer[:end]
            self.heard(reply)

    def heard(self, reply):
        if not (waiting := self._waiting.popleft()).done():
            waiting.set_result(reply)


class Node(Line):
    def __init__(self, incarnation, capacity_bytes):
        name = f"node{incarnation}"
        self.info = pb.NodeInfo(incarnation=incarnation, name=name, boot_id=name, capacity_bytes=capacity_bytes)
        self.written = []  # encoded Parts, from before eviction began

    async def join(self, cluster, version):
        self.sequence = 0
        await self.open(cluster, version)
        self.send(pb.Request(register=pb.Register(node=self.info)))

    async def sync(self, writes_a_report):
        for at in range(0, len(self.written), writes_a_report):
            await self.report(stored=map(pb.Parts.FromString, self.written[at : at + writes_a_report]), backlog=True)
        await self.report(synced=True)

    def report(self, **fields):
        self.sequence += 1
        return self.ask(pb.Request(report=pb.Report(sequence=self.sequence, **fields)))

    def heard(self, reply):
        while self._waiting and self.sequence - len(self._waiting) < reply.orders.acked_sequence:
            super().heard(reply)
        for pull in reply.orders.pulls:
            self.report(stored=[pull.parts], ticket=pull.ticket)

    def beat(self, _nodes):
        """Returns the pause before the next."""
        self.send(pb.Request(heartbeat=pb.Heartbeat(clock_s=time.monotonic() if self.version > 1 else 0)))
        return HEARTBEAT_S if self.version > 1 else _RELEASED_HEARTBEAT_S


class Rank(Line):
    def __init__(self, number, part, local_node):
        self.number, self.part, self.local_node, self.roster_version = number, part.encoded, local_node, 0

    def call(self, **kind):
        return self.ask(pb.Request(roster_version=self.roster_version, takes_roster_changes=self.version > 1, **kind))

    def heard(self, reply):
        if reply.HasField("roster"):
            self.roster_version = reply.roster.version
        super().heard(reply)

    async def lookup(self, digests, request_id="", namespace=MODEL):
        """Returns the pages hit."""
        lookup, held = pb.Lookup(namespace=namespace, parts=[self.part], request_id=request_id), b""
        pages = count_digests(digests)
        step_pages = MAX_LOOKUP_STEP_PAGES if self.version > 1 else pages
        for start in range(0, pages, step_pages):
            lookup.digests = slice_digests(digests, start, start + step_pages)
            if pages > step_pages:
                lookup.has_window_before, lookup.has_window_after = start > 0, start + step_pages < pages
                lookup.ancestor = slice_digests(digests, start - 1, start) if start else b""
            found = (await self.call(lookup=lookup)).found
            held += found.holders[0]
            if found.why_missing:
                lookup.missed_before = found.why_missing
        return leading(presence(held))

    async def write(self, nodes, digests, parent=b"", keep=False, namespace=MODEL, part_bytes=PART_BYTES):
        """Returns the parts stored."""
        size, parents = array("I", [part_bytes]).tobytes(), (parent or NO_DIGEST) + digests
        write = pb.Write(part=self.part, digests=digests, sizes=size * count_digests(digests))
        place = pb.Place(namespace=namespace, writes=[write], parent=parent, local_nodes=[self.local_node])
        place.can_wait = True
        while (placed := (await self.call(place=place)).placed).ask_again_ms:
            await asyncio.sleep(placed.ask_again_ms / 1e3)
        stored = 0
        for number, start, stop in ranges(placed.holders[0]):
            if number not in (NOBODY, ALREADY_STORED):
                stored += stop - start
                pages = {"digests": slice_digests(digests, start, stop), "parents": slice_digests(parents, start, stop)}
                parts = pb.Parts(namespace=namespace, part=self.part, sizes=size * (stop - start), **pages)
                if keep:
                    nodes[number].written.append(parts.SerializeToString())
                await nodes[number].report(stored=[parts], ticket=placed.ticket)
        return stored

    def beat(self, nodes):
        host = f"node{self.local_node}" if self.version > 1 else ""
        self.send(pb.Request(usage=pb.Usage(engine=str(self.number // 8), rank=self.number % 8, boot_id=host)))
        self.call(list_nodes=pb.ListNodes())
        return report_pause_s(nodes) if self.version > 1 else _RELEASED_REPORT_S


class Fleet:
    def __init__(self, cluster, shape, version):
        """`version` is that of the protocol which its nodes and ranks speak."""
        self.cluster, self.shape, self.version = cluster, shape, version
        self.chains = shape.parts // shape.shards // shape.chain_pages
        capacity_bytes = int(shape.parts / 0.98 / shape.nodes) * PART_BYTES
        self.nodes = [Node(number + 1, capacity_bytes) for number in range(shape.nodes)]
        self.ranks, self._beats, self._request_ids, self.stored_parts = [], {}, itertools.count(), 0

    async def join(self):
        for node in self.nodes:
            await node.join(self.cluster, self.version)
            self._begin_beats([node])

    async def sync(self):
        await asyncio.gather(*(node.sync(max(1, 2048 // self.shape.chain_pages)) for node in self.nodes))

    async def new_rank(self, number, part=None):
        shards = self.shape.shards
        local_node = number // max(4, shards) % len(self.nodes) + 1
        rank = Rank(number, part or Part("kv", number % shards, shards), local_node)
        return await rank.open(self.cluster, self.version)

    async def attach(self):
        self.ranks, shards = [await self.new_rank(number) for number in range(self.shape.ranks)], self.shape.shards
        for rank in self.ranks:
            roster = (await rank.call(list_nodes=pb.ListNodes())).roster
        self._begin_beats(self.ranks)
        self.by_number = {number: self.nodes[info.incarnation - 1] for number, info in roster.nodes.items()}
        self.engines = [self.ranks[at : at + shards] for at in range(0, len(self.ranks), shards)]

    def stop_beats(self):
        while self._beats:
            self._beats.popitem()[1].cancel()

    def pause(self):
        """It then takes no CPU, while another fleet is measured."""
        self.stop_beats()
        self.cluster.meta.freeze()

    @contextlib.asynccontextmanager
    async def running(self):
        self.cluster.meta.thaw()
        self._begin_beats([*self.nodes, *self.ranks])
        await asyncio.sleep(1)
        yield
        self.pause()

    async def fill(self):
        chains = iter(range(self.chains))

        async def write_some():
            for chain in chains:
                digests, engine = digests_of(chain, self.shape.chain_pages), random.choice(self.engines)
                await asyncio.gather(*(rank.write(self.by_number, digests, keep=True) for rank in engine))

        await asyncio.gather(*(write_some() for _ in range(8)))

    async def serve(self, lookups_ms):
        """One request. Each rank looks up an old chain with new pages after it, then writes the first of those."""
        number, engine, old_pages = next(self._request_ids), random.choice(self.engines), self.shape.chain_pages
        old = digests_of(random.randrange(self.chains), old_pages)
        new = random.randbytes(16 * max(self.shape.write_pages, LOOKUP_PAGES - old_pages))

        async def on_rank(rank):
            started = time.perf_counter()
            await rank.lookup(old + new, str(number))
            lookups_ms.append((time.perf_counter() - started) * 1e3)
            stored = await rank.write(self.by_number, new[: 16 * self.shape.write_pages], old[-16:])
            self.stored_parts += stored

        await (asyncio.gather(*map(on_rank, engine)) if len(engine) > 1 else on_rank(engine[0]))

    async def load(self, seconds, requests_a_second=None):
        """Returns each rank's lookup times. With no rate given, 32 requests are kept under way."""
        lookups_ms, started = [], time.perf_counter()

        async def keep_serving():
            while time.perf_counter() < started + seconds:
                await self.serve(lookups_ms)

        under_way, due = [] if requests_a_second else [keep_serving() for _ in range(32)], started
        while requests_a_second and (due := due + random.expovariate(requests_a_second)) < started + seconds:
            if due > time.perf_counter():
                await asyncio.sleep(due - time.perf_counter())
            under_way.append(asyncio.create_task(self.serve(lookups_ms)))
        await asyncio.gather(*under_way)
        return lookups_ms

    def cpu_s(self):
        return cpu_s(self.cluster.meta.pid)

    def _begin_beats(self, lines):
        """Each begins at a random moment of its period."""
        loop = asyncio.get_running_loop()

        def beat(line, share_of_pause):
            pause_s = share_of_pause * line.beat(len(self.nodes))
            pause_s = into_slot(pause_s, time.time()) if self.version > 1 else pause_s
            self._beats[line] = loop.call_later(max(pause_s, 0), beat, line, 1)

        for line in lines:
            beat(line, random.random())
