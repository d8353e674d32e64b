"""The hit rate of a simulated cluster with many requests in flight."""

from kvstore_client.parts import Namespace
from kvstore_proto.net.wire import GRANULE_BYTES
from kvstore_server.meta.core import Config
from tests.simulator.cluster import Cluster
from tests.simulator.engine import Model, Request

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
