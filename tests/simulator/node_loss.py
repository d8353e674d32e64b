"""What the loss of one node of eight would cost, and what the replicas that limit it cost."""

from collections import Counter
from typing import NamedTuple

from kvstore_client.parts import Namespace
from kvstore_proto.net.wire import GRANULE_BYTES
from kvstore_server.meta import events
from kvstore_server.meta.core import Config
from tests.simulator.cluster import Cluster, Observer
from tests.simulator.engine import Model, Request

NODES = 8


class Outcome(NamedTuple):
    """In percent."""

    hit_rate: float
    worst_loss: float  # of the hits, those that needed the node that was needed most
    replicas: float  # of the capacity, at the most


class _Losses(Observer):
    """For each lookup and each node, counts the pages that would have missed had that node just died."""

    def __init__(self, cluster):
        self.by_node, self.hit_pages, self.most_replica_bytes, self._cluster = Counter(), 0, 0, cluster

    def after_step(self, request, outputs):
        store = self._cluster.service.store
        for event in outputs:
            if isinstance(event, events.LookedUp):
                self.hit_pages += event.hit_pages
                self.most_replica_bytes = max(self.most_replica_bytes, store.directory.replica_bytes)
                lost = {}
                for span, offset, start, pages in store.trees[event.namespace.encoded].matches(event.digests):
                    for numbers, first, _ in span.columns[0].runs(offset, offset + pages) if span else ():
                        if len(numbers) == 1:
                            lost.setdefault(numbers[0], max(event.hit_pages - start - first + offset, 0))
                self.by_node.update(lost)


def node_loss(capacity_pages, requests, is_colocated, **config):
    """Eight engines take the requests as they come, either on the nodes' hosts or on others."""
    cluster = Cluster(0, Config(**config), delay_s=0.0001, maintenance_delay_s=0.0002, make_observer=_Losses)
    model, waiting = Model(Namespace("model"), GRANULE_BYTES), (Request(list(map(str, pages))) for pages in requests)
    for number in range(NODES):
        cluster.add_node(capacity_pages // NODES * GRANULE_BYTES, f"host {number}")
        cluster.add_engine(model, f"host {number if is_colocated else NODES + number}", compute_s=0.1)
    cluster.loop.run(cluster.start())
    cluster.loop.run(cluster.gather([engine.work(waiting) for engine in cluster.engines]))
    losses = cluster.observer
    return Outcome(
        100 * sum(engine.hit_pages for engine in cluster.engines) / sum(map(len, requests)),
        100 * max(losses.by_node.values()) / losses.hit_pages,
        100 * losses.most_replica_bytes / (capacity_pages * GRANULE_BYTES),
    )
