"""The metadata service under a simulated fleet, beside the last release's. docs/performance.md has the method.

python -m benchmarks.scale [--parts 1000000] [--shards 1] [--measure requests latency]
"""

import argparse
import asyncio
import contextlib
import gc
import itertools
import random
import resource
import statistics
import time
from collections import defaultdict

import numpy
import uvloop

from benchmarks.fleet import MODEL, Fleet, Node, Shape, digests_of
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.limits import MAX_CALL_PAGES, MAX_PART_BYTES, MAX_STEP_CHAINS, MAX_STEP_PAGES
from kvstore_proto.net import wire
from kvstore_proto.pages.digests import NO_DIGEST, slice_digests
from kvstore_proto.pages.names import Namespace, Part
from tests.compatibility import releases
from tests.support.cluster import Cluster

# A service's release, and the protocol that its nodes and ranks speak.
SERVICES = {
    "last": (releases.PAST[-1], 1),
    "today": (releases.TODAY, wire.VERSION),
    "today-old-peers": (releases.TODAY, 1),
}
OTHER_MODEL, TINY_BYTES = Namespace("other").encoded, 64


async def prepare(fleet):
    """Fills the store, restarts the service, and loads it until it evicts. Yields (row, figure), as all below do."""
    cluster, shape = fleet.cluster, fleet.shape
    await fleet.join(), await fleet.sync(), await fleet.attach(), await fleet.fill()
    async for row in heartbeats(fleet, 8):
        yield row
    fleet.stop_beats()
    cluster.meta.restart()
    await fleet.join()
    empty_bytes, started = cluster.meta.rss_bytes(), time.perf_counter()
    first_hit = asyncio.create_task(await_first_hit(fleet))
    await fleet.sync()
    yield "Rebuilt after a restart, s", time.perf_counter() - started
    yield "First hit after the restart, s", await first_hit - started
    await fleet.attach()
    assert (await stats(fleet))["parts"] == fleet.chains * shape.shards * shape.chain_pages
    while not (await stats(fleet))["evicted_pages"]:
        await fleet.load(2)
    await fleet.load(10)
    yield "Memory, bytes a part", (cluster.meta.rss_bytes() - empty_bytes) / (await stats(fleet))["parts"]
    fleet.pause()


async def await_first_hit(fleet):
    first = next(pb.Parts.FromString(node.written[0]) for node in fleet.nodes if node.written)
    rank = await fleet.new_rank(0, Part.decode(first.part))
    while not await rank.lookup(first.digests):
        await asyncio.sleep(0.01)
    return time.perf_counter()


async def stats(fleet):
    return await asyncio.to_thread(fleet.cluster.stats)


async def idle_share(fleet, seconds):
    before_s = fleet.cpu_s()
    await asyncio.sleep(seconds)
    return (fleet.cpu_s() - before_s) / seconds


async def requests(fleet, seconds):
    idle, before = await idle_share(fleet, 3), await stats(fleet)
    shape, stored_before, before_s, started = fleet.shape, fleet.stored_parts, fleet.cpu_s(), time.perf_counter()
    count = len(await fleet.load(seconds)) / shape.shards
    cpu_s, elapsed_s = fleet.cpu_s() - before_s, time.perf_counter() - started
    yield "Engine requests a second, at most", count / elapsed_s
    yield "The service's share of a core meanwhile, %", 100 * cpu_s / elapsed_s
    yield "CPU for a request, without heartbeats, µs", 1e6 * (cpu_s - idle * elapsed_s) / count
    after = await stats(fleet)
    hit_pages, pages = (after[name] - before[name] for name in ("hit_pages", "lookup_pages"))
    yield "Pages hit, %", 100 * hit_pages / pages
    yield "Parts stored, %", 100 * (fleet.stored_parts - stored_before) / (count * shape.shards * shape.write_pages)


async def heartbeats(fleet, seconds):
    """It comes before any request, so that no replica is being made."""
    yield "Heartbeats, % of a core", 100 * await idle_share(fleet, seconds)
    before_s, started = fleet.cpu_s(), time.perf_counter()
    await (guest := Node(random.getrandbits(62), 0)).join(fleet.cluster, fleet.version)
    await asyncio.sleep(seconds / 2)
    guest.close()
    await asyncio.sleep(seconds / 2)
    yield "The same as a node comes and goes", 100 * (fleet.cpu_s() - before_s) / (time.perf_counter() - started)


async def largest_lookups(fleet, rank):
    """As long as a call may be, with an eighth of the store's parts as its stored head."""
    prompt, stored_pages = digests_of("long", MAX_CALL_PAGES), min(fleet.shape.parts // 8, MAX_CALL_PAGES)
    for start in range(0, stored_pages, MAX_STEP_PAGES):
        pages, parent = slice_digests(prompt, start, start + MAX_STEP_PAGES), slice_digests(prompt, start - 1, start)
        await rank.write(fleet.by_number, pages, parent, namespace=OTHER_MODEL, part_bytes=TINY_BYTES)
    while True:
        yield
        await rank.lookup(prompt, namespace=OTHER_MODEL)


async def largest_reports(fleet, rank):
    pages = MAX_STEP_PAGES // MAX_STEP_CHAINS
    alike = {"namespace": OTHER_MODEL, "part": rank.part, "sizes": TINY_BYTES.to_bytes(4, "little") * pages}
    while True:
        yield
        chains = [random.randbytes(16 * pages) for _ in range(MAX_STEP_CHAINS)]
        stored = [pb.Parts(digests=chain, parents=NO_DIGEST + chain[:-16], **alike) for chain in chains]
        await random.choice(fleet.nodes).report(stored=stored)


async def largest_evictions(fleet, rank):
    """One of the largest parts needs its room on one node, which takes many small victims."""
    while True:
        yield
        await rank.write(fleet.by_number, random.randbytes(16), namespace=MODEL, part_bytes=MAX_PART_BYTES)


async def latency(fleet, seconds):
    """Each disturbance comes once a second."""
    rate = 2 / 3 * len(await fleet.load(seconds)) / fleet.shape.shards / seconds
    yield "Lookup p99 at two thirds of the most, ms", numpy.percentile(await fleet.load(seconds, rate), 99)
    rank = await fleet.new_rank(0, Part())
    for name, kind in {"lookup": largest_lookups, "report": largest_reports, "eviction": largest_evictions}.items():
        await anext(steps := kind(fleet, rank))
        loading = asyncio.create_task(fleet.load(seconds, rate))
        while not loading.done():
            await asyncio.gather(anext(steps), asyncio.sleep(1))
        yield f"The same beside the largest {name}, ms", numpy.percentile(loading.result(), 99)
        yield f"The longest lookup beside the largest {name}, ms", max(loading.result())


MEASURES = {"requests": requests, "latency": latency}


async def measure(fleets, names, rounds, seconds):
    """Samples by row and service. The services take turns, so that a slow moment of the machine hits all."""
    samples = defaultdict(lambda: defaultdict(list))
    for service, fleet in fleets.items():
        async for row, figure in prepare(fleet):
            samples[row][service].append(figure)
    for name, _, service in itertools.product(names, range(rounds), fleets):
        gc.collect()
        async with fleets[service].running():
            async for row, figure in MEASURES[name](fleets[service], seconds):
                samples[row][service].append(figure)
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in {**Shape(1_000_000, 256, 1024, 1, 96, 32)._asdict(), "rounds": 3, "seconds": 5}.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, default=default)
    parser.add_argument("--services", nargs="+", choices=SERVICES, default=["last", "today"])
    parser.add_argument("--measure", nargs="*", choices=MEASURES, default=["requests"])
    options = parser.parse_args()
    shape = Shape(*(getattr(options, name) for name in Shape._fields))
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    gc.disable()  # Its pauses would count as the service's.
    with contextlib.ExitStack() as stack:
        fleets = {}
        for service in options.services:
            (release, version), cluster = SERVICES[service], stack.enter_context(Cluster(log_level="warning"))
            cluster.meta = release.daemon(cluster, "meta").start()
            fleets[service] = Fleet(cluster, shape, version)
        samples = uvloop.run(measure(fleets, options.measure, options.rounds, options.seconds))
        assert not any(fleet.cluster.tracebacks() for fleet in fleets.values())
    print(f"| {shape} |", " | ".join(fleets), "|")
    for row, by_service in samples.items():
        print(f"| {row} |", " | ".join(f"{statistics.median(each):.4g}" for each in by_service.values()), "|")


if __name__ == "__main__":
    main()
