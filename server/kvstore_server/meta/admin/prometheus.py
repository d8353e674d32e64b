"""The figures as Prometheus reads them. Counters only rise, so they are the raw counts behind `kvstore stats`."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from kvstore_server.meta.core.store import Store
from kvstore_server.meta.directory.reasons import Reason
from kvstore_server.meta.stats.clients import TROUBLES
from kvstore_server.meta.stats.collector import BYTE_COUNTS
from kvstore_server.meta.stats.counters import Histogram

_MAX_NAMESPACE_LABELS = 32  # the first seen; the rest share one
_MAX_NODE_LABELS = 256  # the fullest
_EVENTS = ("node_joined", "node_silent", "node_returned", "node_lost", "cleared", "namespace_new", "engine_returned")
_PAGE_COUNTERS = {
    "lookup_pages": "Pages asked for, counting a request once.",
    "found_pages": "Pages that lookups found.",
    "fetched_pages": "Pages that clients read.",
    "failed_read_pages": "Pages that clients tried to read and could not.",
    "written_pages": "Pages written.",
    "evicted_pages": "Pages evicted.",
}


def exposition(store: Store | None, now: float) -> str:
    """A standby has no store."""

    class Snapshot(Collector):
        def collect(self) -> Iterator[Metric]:
            yield GaugeMetricFamily("kvstore_leader", "1 on the service that leads.", int(store is not None))
            if store:
                yield from _capacity(store, now)
                yield from _traffic(store)

    registry = CollectorRegistry()
    registry.register(Snapshot())
    return generate_latest(registry).decode()


def _capacity(store: Store, now: float) -> Iterator[Metric]:
    live = list(store.members.live())
    gauges = {
        "nodes": ("Live nodes.", len(live)),
        "silent_nodes": ("Nodes that have stopped answering.", len(store.members.connected) - len(live)),
        "unpinned_nodes": ("Nodes whose memory may be swapped out.", sum(not member.info.pinned for member in live)),
        "pages": ("Pages stored.", store.directory.pages),
        "used_bytes": ("Memory in pages.", sum(member.used_bytes for member in live)),
        "capacity_bytes": ("Memory donated.", sum(member.capacity_bytes for member in live)),
        "ranks": ("Ranks heard from.", sum(engine.live_ranks(now) for engine in store.ledger.engines.by_name.values())),
    }
    for name, (meaning, value) in gauges.items():
        yield GaugeMetricFamily(f"kvstore_{name}", meaning, value)
    by_node: Counter[tuple[str]] = Counter()
    for member in heapq.nlargest(_MAX_NODE_LABELS, live, key=lambda member: member.used_bytes):
        by_node[(member.info.name,)] += member.used_bytes
    yield _family(GaugeMetricFamily, "node_used_bytes", "Memory in pages, by node.", ["node"], by_node)
    curve = {(f"{factor:g}",): rate for factor, rate in store.curve.estimate()}
    yield _family(GaugeMetricFamily, "expected_hit_rate", "With this much more memory.", ["memory_factor"], curve)


def _traffic(store: Store) -> Iterator[Metric]:
    ledger = store.ledger
    by_label: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for encoded, tree in store.trees.items():
        label = tree.namespace.label.encode(errors="replace").decode()
        has_room = label in by_label or len(by_label) < _MAX_NAMESPACE_LABELS
        by_label[label if has_room else "(others)"].update(ledger.tallies.by_namespace.get(encoded, {}))
    for name, meaning in _PAGE_COUNTERS.items():
        values = {(label,): tally[name] for label, tally in by_label.items()}
        yield _family(CounterMetricFamily, name, meaning, ["model"], values)
    misses = {(reason.value,): ledger.tallies.total[f"missed_{reason.value}"] for reason in Reason}
    yield _family(
        CounterMetricFamily, "missed_pages", "Pages that a request's first lookup missed.", ["reason"], misses
    )
    moved = {(name.removesuffix("_bytes"),): ledger.traffic[name] for name in BYTE_COUNTS}
    yield _family(CounterMetricFamily, "moved_bytes", "Bytes that clients moved.", ["way"], moved)
    troubles = {(name,): ledger.engines.troubles[name] for name in TROUBLES}
    yield _family(CounterMetricFamily, "client_troubles", "What went wrong for clients.", ["kind"], troubles)
    events = {(kind,): ledger.event_counts[kind] for kind in _EVENTS}
    yield _family(CounterMetricFamily, "events", "Changes to the cluster.", ["kind"], events)

    latency = HistogramMetricFamily("kvstore_call_seconds", "Calls as clients timed them.", labels=["stage"])
    for stage, histogram in ledger.engines.latency_us.items():
        latency.add_metric([stage], _buckets(histogram, 1e-6, range(5, 25)), histogram.total * 1e-6)
    yield latency
    ages = ledger.eviction_age_s
    meaning = "Time since a page's last use when it was evicted."
    yield HistogramMetricFamily("kvstore_eviction_age_seconds", meaning, _buckets(ages, 1, range(20)), ages.total)


def _family(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    meaning: str,
    labels: list[str],
    values: Mapping[tuple[str], float],
) -> Metric:
    family = kind(f"kvstore_{name}", meaning, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family


def _buckets(histogram: Histogram, unit: float, shown: Iterable[int]) -> list[tuple[str, float]]:
    up_to = list(accumulate(histogram.counts))
    return [*((f"{2**bucket * unit:g}", up_to[bucket]) for bucket in shown), ("+Inf", up_to[-1])]
