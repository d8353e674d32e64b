"""One real metadata service, with simulated nodes and ranks that send real messages and move no page bytes.

python -m benchmarks.scale [--parts 1000000] [--nodes 256] [--ranks 1024] [--shards 1]
"""

import argparse
import asyncio
import itertools
import json
import random
import resource
import time
from array import array
from collections import deque

import numpy
import psutil
import uvloop

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net import control, wire
from kvstore_proto.pages.digests import NO_DIGEST, slice_digests
from kvstore_proto.pages.holders import ALREADY_STORED, NOBODY, ranges
from kvstore_proto.pages.names import Namespace, Part
from kvstore_server.node.core.reporter import HEARTBEAT_S
from tests.support import raw
from tests.support.cluster import Cluster

MODEL, PART_BYTES, LOOKUP_PAGES = Namespace("scale", page_tokens=64).encoded, 1 << 20, 128
SIZE = array("I", [PART_BYTES]).tobytes()


def digests_of(chain, pages):
    return random.Random(chain).randbytes(16 * pages)


class Line(asyncio.Protocol):
    """A session in which every request but Usage gets one reply, in order."""

    def __init__(self):
        self._buffer, self._waiting = bytearray(), deque()

    async def open(self, cluster):
        connection = raw.meta_session(cluster)
        self._transport, _ = await asyncio.get_running_loop().create_connection(lambda: self, sock=connection)
        return self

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
        self.info = pb.NodeInfo(incarnation=incarnation, name=f"node{incarnation}", capacity_bytes=capacity_bytes)
        self.written = []  # encoded Parts, kept until eviction begins

    async def join(self, cluster):
        Line.__init__(self)
        self.sequence = 0
        await self.open(cluster)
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

    async def beat(self):
        await asyncio.sleep(random.random() * HEARTBEAT_S)
        while True:
            self.send(pb.Request(heartbeat=pb.Heartbeat()))
            await asyncio.sleep(HEARTBEAT_S)


class Rank(Line):
    def __init__(self, number, shards, local_node):
        super().__init__()
        self.number, self.part, self.local_node = number, Part("kv", number % shards, shards).encoded, local_node
        self.roster_version = 0

    async def call(self, **kind):
        reply = await self.ask(pb.Request(roster_version=self.roster_version, **kind))
        self.roster_version = reply.roster.version or self.roster_version
        return reply

    async def lookup(self, digests, request_id):
        await self.call(lookup=pb.Lookup(namespace=MODEL, digests=digests, parts=[self.part], request_id=request_id))

    async def write(self, nodes, digests, parent=b"", keep=False):
        write = pb.Write(part=self.part, digests=digests, sizes=SIZE * (len(digests) // 16))
        place = pb.Place(namespace=MODEL, writes=[write], parent=parent, local_nodes=[self.local_node])
        placed, parents = (await self.call(place=place)).placed, (parent or NO_DIGEST) + digests
        for number, start, stop in ranges(placed.holders[0]):
            if number not in (NOBODY, ALREADY_STORED):
                pages = {"digests": slice_digests(digests, start, stop), "parents": slice_digests(parents, start, stop)}
                parts = pb.Parts(namespace=MODEL, part=self.part, sizes=SIZE * (stop - start), **pages)
                if keep:
                    nodes[number].written.append(parts.SerializeToString())
                await nodes[number].report(stored=[parts], ticket=placed.ticket)

    async def beat(self):
        await asyncio.sleep(random.random())
        while True:
            self.send(pb.Request(usage=pb.Usage(engine=str(self.number // 8), rank=self.number % 8)))
            await self.call(list_nodes=pb.ListNodes())
            await asyncio.sleep(1)


class Fleet:
    def __init__(self, cluster, parts, nodes, ranks, shards, chain_pages):
        self.cluster, self.shards, self.chain_pages = cluster, shards, chain_pages
        self.chains = parts // shards // chain_pages
        self.nodes = [Node(number + 1, int(parts / 0.98 / nodes) * PART_BYTES) for number in range(nodes)]
        self.rank_count, self.beats, self.request_ids = ranks, [], itertools.count()

    async def connect(self):
        """Returns the seconds from the first node's coming until the directory is whole."""
        for beat in self.beats:
            beat.cancel()
        started, self.beats = time.perf_counter(), []
        for node in self.nodes:
            await node.join(self.cluster)
            self.beats.append(asyncio.create_task(node.beat()))
        await asyncio.gather(*(node.sync(max(1, 2048 // self.chain_pages)) for node in self.nodes))
        rebuilt_s = time.perf_counter() - started
        ranks = [Rank(number, self.shards, number // 4 % len(self.nodes) + 1) for number in range(self.rank_count)]
        for rank in ranks:
            roster = (await (await rank.open(self.cluster)).call(list_nodes=pb.ListNodes())).roster
            self.beats.append(asyncio.create_task(rank.beat()))
        self.by_number = {number: self.nodes[info.incarnation - 1] for number, info in roster.nodes.items()}
        self.engines = [ranks[at : at + self.shards] for at in range(0, len(ranks), self.shards)]
        return rebuilt_s

    async def fill(self):
        chains = iter(range(self.chains))

        async def write_some():
            for chain in chains:
                digests, engine = digests_of(chain, self.chain_pages), random.choice(self.engines)
                await asyncio.gather(*(rank.write(self.by_number, digests, keep=True) for rank in engine))

        await asyncio.gather(*(write_some() for _ in range(8)))

    async def serve(self, lookups_ms):
        """One request. Each rank looks up an old chain with new pages after it, then writes 32 of those."""
        number, engine = next(self.request_ids), random.choice(self.engines)
        old = digests_of(random.randrange(self.chains), self.chain_pages)
        new = digests_of(self.chains + number, max(32, LOOKUP_PAGES - self.chain_pages))

        async def on_rank(rank):
            started = time.perf_counter()
            await rank.lookup(old + new, str(number))
            lookups_ms.append((time.perf_counter() - started) * 1e3)
            await rank.write(self.by_number, new[: 32 * 16], old[-16:])

        await asyncio.gather(*map(on_rank, engine))

    async def load(self, seconds, requests_a_second=None):
        """With no rate given, 32 requests are kept under way."""
        lookups_ms, started, cpu_before = [], time.perf_counter(), self.cpu_s()

        async def keep_serving():
            while time.perf_counter() < started + seconds:
                await self.serve(lookups_ms)

        under_way, due = [] if requests_a_second else [keep_serving() for _ in range(32)], started
        while requests_a_second and (due := due + random.expovariate(requests_a_second)) < started + seconds:
            await asyncio.sleep(due - time.perf_counter())
            under_way.append(asyncio.create_task(self.serve(lookups_ms)))
        await asyncio.gather(*under_way)
        elapsed_s = time.perf_counter() - started
        p50, p99 = numpy.percentile(lookups_ms, [50, 99]).round(2).tolist()
        rate, cpu = round(len(lookups_ms) / elapsed_s), round((self.cpu_s() - cpu_before) / elapsed_s, 2)
        return {"lookups_and_as_many_writes_a_s": rate, "lookup_p50_ms": p50, "lookup_p99_ms": p99, "cpu": cpu}

    def cpu_s(self):
        return sum(psutil.Process(self.cluster.meta.pid).cpu_times()[:2])


async def measure(cluster, seconds, **sizes):
    fleet, report = Fleet(cluster, **sizes), dict(sizes)
    await fleet.connect()
    empty_bytes, cpu_before = cluster.meta.rss_bytes(), fleet.cpu_s()
    await asyncio.sleep(5)
    report["cpu_for_heartbeats"] = round((fleet.cpu_s() - cpu_before) / 5, 2)
    await fleet.fill()
    cluster.meta.restart()
    report["rebuilt_s"] = round(await fleet.connect(), 1)
    assert cluster.stats()["parts"] == fleet.chains * fleet.shards * fleet.chain_pages
    while not (await asyncio.to_thread(cluster.stats))["evicted_pages"]:
        await fleet.load(2)
    report["saturated"] = await fleet.load(seconds)
    most = report["saturated"]["lookups_and_as_many_writes_a_s"] / fleet.shards
    report["at_a_third_of_that"] = await fleet.load(seconds, most / 3)
    report["bytes_a_part"] = round((cluster.meta.rss_bytes() - empty_bytes) / cluster.stats()["parts"])
    return report | {"memory_mib": cluster.meta.rss_bytes() >> 20}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    defaults = {"parts": 1_000_000, "nodes": 256, "ranks": 1024, "shards": 1, "chain-pages": 96, "seconds": 15}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with Cluster(log_level="warning") as cluster:
        print(json.dumps(uvloop.run(measure(cluster.start(), **vars(parser.parse_args())))))
        assert not cluster.tracebacks()


if __name__ == "__main__":
    main()
