"""A router in front of eight engines, each of which shares a host with a node."""

from statistics import mean
from typing import NamedTuple

from kvstore_client.parts import Namespace
from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net import wire
from kvstore_proto.net.control import accepted
from kvstore_server.meta.core import Config
from tests.simulator.cluster import Cluster
from tests.simulator.engine import Model, Request
from tests.simulator.loop import Host

HOSTS = [f"host {number}" for number in range(8)]
_MODEL = Model(Namespace("model"), wire.GRANULE_BYTES)


# Each policy is an engine's cost, from the prompt's pages that its host lacks and the pages of its requests under way.
def at_random(lacking_pages, busy_pages):
    return 0


def by_match_and_load(lacking_pages, busy_pages):
    return lacking_pages + busy_pages


def by_fourfold_match_and_load(lacking_pages, busy_pages):
    return 4 * lacking_pages + busy_pages


def by_match_alone(lacking_pages, busy_pages):
    return lacking_pages


def by_load_alone(lacking_pages, busy_pages):
    return busy_pages


class Outcome(NamedTuple):
    hit_percent: float
    local_percent: float  # of the bytes read
    # These two are the busiest host's prompt pages over the mean.
    imbalance: float  # of all that was sent in the run
    momentary_imbalance: float  # of what is under way, averaged over the arrivals


class _Router(Host):
    version = wire.VERSION

    def __init__(self, cluster, cost):
        self.sent_pages, self.busy_pages, self.imbalances = dict.fromkeys(HOSTS, 0), dict.fromkeys(HOSTS, 0), []
        self._cluster, self._cost, self._engines = cluster, cost, dict(zip(HOSTS, cluster.engines))

    def work(self, prompts):
        """Routes one prompt at a time from an iterator, which others may share, and waits for its end."""
        socket = yield from self._cluster.service.connect(self)
        for keys in prompts:
            socket.send(pb.Request(match_prefix=pb.MatchPrefixRequest(label=_MODEL.namespace.label, keys=keys)))
            host = self._choose(len(keys), accepted((yield from socket.receive())).matched)
            self.sent_pages[host] += len(keys)
            self.busy_pages[host] += len(keys)
            self.imbalances.append(_busiest_over_mean(self.busy_pages))
            yield from self._engines[host].work([Request(keys)])
            self.busy_pages[host] -= len(keys)

    def _choose(self, pages, matched):
        held = {
            host.boot_id: host.memory_pages + host.disk_pages for match in matched.namespaces for host in match.hosts
        }
        costs = {host: self._cost(pages - held.get(host, 0), self.busy_pages[host]) for host in HOSTS}
        return self._cluster.loop.random.choice([host for host in HOSTS if costs[host] == min(costs.values())])


def route(cost, capacity_pages, requests, in_flight, seed=0):
    """Engines cache nothing themselves, and a request takes as long whatever its size and its engine's load."""
    cluster = Cluster(seed, Config(), delay_s=0.0001, maintenance_delay_s=0.0002)
    for host in HOSTS:
        cluster.add_node(capacity_pages // len(HOSTS) * _MODEL.page_bytes, host)
        cluster.add_engine(_MODEL, host, compute_s=0.1)
    router, prompts = _Router(cluster, cost), (list(map(str, pages)) for pages in requests)
    cluster.loop.run(cluster.start())
    cluster.loop.run(cluster.gather([router.work(prompts) for _ in range(in_flight)]))
    cluster.loop.run(cluster.settle())
    stats = cluster.service.stats()
    return Outcome(
        100 * sum(engine.hit_pages for engine in cluster.engines) / sum(map(len, requests)),
        100 * stats["local_read_bytes"] / (stats["local_read_bytes"] + stats["remote_read_bytes"]),
        _busiest_over_mean(router.sent_pages),
        mean(router.imbalances),
    )


def _busiest_over_mean(pages_by_host):
    return max(pages_by_host.values()) * len(pages_by_host) / sum(pages_by_host.values())
