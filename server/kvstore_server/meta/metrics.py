"""The figures as Prometheus reads them."""

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from kvstore_server.meta.store import Store


def exposition(store: Store, now: float) -> bytes:
    registry = CollectorRegistry()
    Gauge("kvstore_nodes", "Live nodes.", registry=registry).set(len(list(store.members.live())))
    return generate_latest(registry)
