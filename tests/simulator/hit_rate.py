"""The hit rate of a simulated cluster with many requests in flight."""

from typing import NamedTuple

from kvstore_client.parts import Namespace
from kvstore_proto.net.wire import GRANULE_BYTES
from kvstore_server.meta.core import Config
from tests.simulator.cluster import Cluster
from tests.simulator.disk import Disk
from tests.simulator.engine import Model, Request
from tests.simulator.with_disks import reachable_on_disk

_MOST_ENGINES = 8
_COMPUTE_S = 0.02  # between a request's lookup and its put, as for a short prefill


def hit_percent(policy, capacity_pages, requests, in_flight):
    """On two nodes. The busier the service, the more requests it serves between two slices of maintenance."""
    cluster = Cluster(0, Config(policy), delay_s=0.0001, maintenance_delay_s=0.0001 + in_flight * 1e-5)
    for host in "ab":
        cluster.add_node(capacity_pages // 2 * GRANULE_BYTES, host)
    model = Model(Namespace("model"), GRANULE_BYTES)
    engines = [
        cluster.add_engine(model, "ab"[number % 2], compute_s=_COMPUTE_S)
        for number in range(min(in_flight, _MOST_ENGINES))
    ]
    waiting = (Request(list(map(str, pages))) for pages in requests)
    cluster.loop.run(cluster.start())
    cluster.loop.run(cluster.gather([engines[number % len(engines)].work(waiting) for number in range(in_flight)]))
    return 100 * sum(engine.hit_pages for engine in engines) / sum(map(len, requests))


class WithDisk(NamedTuple):
    hit_percent: float
    reachable_percent: float  # of the pages on disk, at the worst of several moments
    written_a_byte: float  # admitted
    admitted_percent: float  # of the bytes put
    stats: dict


def with_disk(capacity_pages, disk_pages, requests, in_flight=8, ranks=1, write_limit_pages=None):
    """On two nodes with two drives each. `write_limit_pages` is what may be written in one burst."""
    part_bytes, cluster = 4096, Cluster(0, Config("hit_density"), delay_s=0.0001, maintenance_delay_s=0.0002)
    model = Model(Namespace("model"), part_bytes, ranks)
    disk_bytes, limit_bytes = (
        disk_pages // 2 * model.page_bytes,
        write_limit_pages and 12 * write_limit_pages * model.page_bytes,
    )
    for host in "ab":
        disk = Disk(disk_bytes, 2, limit_bytes, region_bytes=max(disk_bytes // 256 // part_bytes, 8) * part_bytes)
        cluster.add_node(capacity_pages // 2 * model.page_bytes, host).attach(disk)
    engines = [cluster.add_engine(model, "ab"[number % 2], compute_s=_COMPUTE_S) for number in range(in_flight)]
    cluster.loop.run(cluster.start())
    shares = []
    for start in range(0, len(requests), step := -(-len(requests) // 8)):
        waiting = (Request(list(map(str, pages))) for pages in requests[start : start + step])
        cluster.loop.run(cluster.gather([engine.work(waiting) for engine in engines]))
        reachable, pages = reachable_on_disk(cluster.live_nodes, {model.namespace.encoded: ranks})
        shares.append(100 * reachable / pages)
    cluster.loop.run(cluster.settle())
    stats = cluster.service.stats()
    admitted_bytes, hit_pages = stats["disk"]["admitted_bytes"], sum(engine.hit_pages for engine in engines)
    return WithDisk(
        100 * hit_pages / sum(map(len, requests)),
        min(shares),
        stats["disk"]["written_bytes"] / admitted_bytes,
        100 * admitted_bytes / cluster.observer.taken_bytes,
        stats,
    )
