"""The statistics as Prometheus reads them. Counters only rise, so they are the raw counts behind `kvstore stats`."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate
from operator import itemgetter
from types import SimpleNamespace
from typing import Any, cast, get_args

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from kvstore_proto.counters import BYTE_COUNTERS, ERROR_COUNTERS, TRANSPORTS
from kvstore_server.meta.admin.models import unmatched_quotas
from kvstore_server.meta.admin.outcomes import ever_missed
from kvstore_server.meta.events import NodeChange, NodeState, Reason, Snapshot
from kvstore_server.meta.stats.collector import Collector
from kvstore_server.meta.stats.counters import Histogram
from kvstore_server.meta.stats.history import difference
from kvstore_server.meta.stats.models import OTHERS, Models, Tally

_MAX_NODE_LABELS = 256
_EVENTS = (*get_args(NodeChange), "cleared", "namespace_new", "engine_returned", "pull_failed")
_DISK_COUNTERS = {
    "read_bytes": "Read from the drives.",
    "written_bytes": "Written to the drives.",
    "admitted_bytes": "Pages that went from memory to disk.",
    "skipped_bytes": "Pages that the disk did not take.",
    "errors": "Requests that a drive failed, and pages found damaged there.",
}
_TRANSPORT_COUNTERS = {
    "get_bytes": "Bytes that clients read, by the transport that carried them.",
    "put_bytes": "Bytes that clients wrote, by the transport that carried them.",
    "fallbacks": "Times that a slower transport stood in for this one.",
}
_PAGE_COUNTERS = {
    "lookup_pages": "Pages asked for, counting a request once.",
    "found_pages": "Pages that lookups found.",
    "found_on_disk_pages": "Of the pages found, those with a part that was only on disk.",
    "fetched_pages": "Pages that clients read.",
    "failed_read_pages": "Pages that clients tried to read and could not.",
    "written_pages": "Pages written.",
    "evicted_pages": "Pages evicted.",
}
_OTHERS = "(others)"


def exposition(leading: tuple[Collector, Snapshot] | None, now: float) -> str:
    """A standby has nothing to show but that it does not lead."""
    metrics: list[Metric] = [GaugeMetricFamily("kvstore_leader", "1 on the service that leads.", int(bool(leading)))]
    if leading:
        metrics += [*_capacity(*leading, now), *_disks(leading[1]), *_tiers(leading[1])]
        metrics += [*_model_counters(_by_model(*leading)), *_model_space(*leading), *_traffic(leading[0])]
    return generate_latest(cast(CollectorRegistry, SimpleNamespace(collect=lambda: metrics))).decode()


def _capacity(collector: Collector, snapshot: Snapshot, now: float) -> Iterator[Metric]:
    live = snapshot.live_nodes
    gauges = {
        "nodes": ("Live nodes.", len(live)),
        "silent_nodes": ("Nodes that have stopped answering.", len(snapshot.suspect_nodes)),
        "unpinned_nodes": ("Nodes whose memory may be swapped out.", sum(not node.info.pinned for node in live)),
        "pages": ("Pages stored in memory.", snapshot.pages),
        "used_bytes": ("Memory in pages.", sum(node.used_bytes for node in live)),
        "replica_bytes": ("Memory in the second and later copies of parts.", snapshot.replica_bytes),
        "unerased_bytes": (
            "Memory and disk that nodes have yet to erase.",
            sum(node.unerased_bytes for node in (*live, *snapshot.suspect_nodes)),
        ),
        "shunned_nodes": (
            "Nodes that clients on several hosts find slow or out of reach.",
            sum(node.is_shunned for node in live),
        ),
        "draining_nodes": ("Nodes that are draining or drained.", sum(node.drain is not None for node in live)),
        "capacity_bytes": ("Memory donated.", sum(node.info.capacity_bytes for node in live)),
        "directory_bytes": ("The service's own memory in the directory, by estimate.", snapshot.memory_bytes),
        "directory_limit_bytes": ("The most that the directory may take.", snapshot.memory_limit_bytes),
        "ranks": ("Ranks heard from.", sum(engine.live_ranks(now) for engine in collector.engines.by_name.values())),
    }
    for name, (meaning, value) in gauges.items():
        yield GaugeMetricFamily(f"kvstore_{name}", meaning, value)
    by_node: Counter[str] = Counter()
    for node in heapq.nlargest(_MAX_NODE_LABELS, live, key=lambda node: node.used_bytes):
        by_node[node.info.name] += node.used_bytes
    yield _family(GaugeMetricFamily, "node_used_bytes", "Memory in pages, by node.", "node", by_node)
    yield _complaints(live)
    curve = {f"{factor:g}": rate for factor, rate in collector.curves.memory.estimate()}
    yield _family(GaugeMetricFamily, "expected_hit_rate", "With this much more memory.", "memory_factor", curve)
    curve = {f"{factor:.2g}": rate for factor, rate in collector.curves.memory.estimate_disks()}
    meaning = "With disks of this many times the memory."
    yield _family(GaugeMetricFamily, "expected_hit_rate_with_disk", meaning, "disk_factor", curve)


def _disks(snapshot: Snapshot) -> Iterator[Metric]:
    disks = [(node.info.name, node.disk) for node in (*snapshot.live_nodes, *snapshot.suspect_nodes) if node.disk]
    gauges = {
        "pages": ("Pages on disk. Some are in memory too.", sum(state.disk_pages for state in snapshot.namespaces)),
        "used_bytes": ("Disk in pages.", sum(disk.used_bytes for _, disk in disks)),
        "capacity_bytes": ("What the working drives can hold.", sum(disk.usage.capacity_bytes for _, disk in disks)),
        "failed_drives": ("Drives that were taken out.", sum(len(disk.usage.failed_drives) for _, disk in disks)),
    }
    for name, (meaning, value) in gauges.items():
        yield GaugeMetricFamily(f"kvstore_disk_{name}", meaning, value)
    # Each node counts from its own start, so a sum over them would fall when one restarts.
    for name, meaning in _DISK_COUNTERS.items():
        by_node: Counter[str] = Counter()
        for node_name, disk in heapq.nsmallest(_MAX_NODE_LABELS, disks, key=itemgetter(0)):
            by_node[node_name] += getattr(disk.usage, name)
        yield _family(CounterMetricFamily, f"disk_{name}", meaning, "node", by_node)


def _complaints(nodes: list[NodeState]) -> Metric:
    meaning = "1 while an engine finds a live node slow or out of reach."
    family = GaugeMetricFamily("kvstore_node_complaints", meaning, labels=["node", "engine", "kind"])
    labels = {
        (node.info.name, engine, kind.removesuffix("_from"))
        for node in nodes
        for kind, engines in node.complaints._asdict().items()
        for engine in engines
    }
    for label_values in sorted(labels)[:_MAX_NODE_LABELS]:
        family.add_metric(label_values, 1)
    return family


def _tiers(snapshot: Snapshot) -> Iterator[Metric]:
    """Nodes with one name are added up, and are healthy if all of them are."""
    capacity_bytes: Counter[tuple[str, str]] = Counter()
    used_bytes: Counter[tuple[str, str]] = Counter()
    troubled = set()
    for is_suspect, nodes in ((False, snapshot.live_nodes), (True, snapshot.suspect_nodes)):
        for node in nodes:
            tiers = {"memory": (node.info.capacity_bytes, node.used_bytes, False)}
            if disk := node.disk:
                tiers["disk"] = disk.usage.capacity_bytes, disk.used_bytes, bool(disk.usage.failed_drives)
            for tier, (its_capacity_bytes, its_used_bytes, has_failed) in tiers.items():
                capacity_bytes[key := (node.info.name, tier)] += its_capacity_bytes
                used_bytes[key] += its_used_bytes
                if is_suspect or has_failed or any(node.complaints):
                    troubled.add(key)
    shown = heapq.nsmallest(2 * _MAX_NODE_LABELS, capacity_bytes, key=lambda key: (key not in troubled, key))
    health = "0 while the node is silent, an engine finds it slow or out of reach, or this tier has a drive out."
    for name, meaning, values in (
        ("capacity_bytes", "What a node's memory or disk can hold.", capacity_bytes),
        ("used_bytes", "What a node's memory or disk holds.", used_bytes),
        ("healthy", health, Counter(capacity_bytes.keys() - troubled)),
    ):
        yield _family(GaugeMetricFamily, f"tier_{name}", meaning, "node tier", {key: values[key] for key in shown})


def _by_model(collector: Collector, snapshot: Snapshot) -> dict[str, Tally]:
    """The counts are of this term. Those of the history step back after a crash, which would be read as a reset."""
    collector.counters.fold()
    models = collector.history.models
    of_term = difference(models.tallies, collector.first_sample.tallies())
    present = {_shown(models, state.namespace.label) for state in snapshot.namespaces}
    rows = {model.row: _shown(models, label) for label, model in models.by_label.items()} | {OTHERS: _OTHERS}
    by_label: defaultdict[str, Tally] = defaultdict(Tally)
    for row, shown in rows.items():
        # A model's counters stay after its last namespace is dropped, since another may follow.
        if shown in present or of_term[row].pages:
            by_label[shown].pages.update(of_term[row].pages)
            by_label[shown].tokens.update(of_term[row].tokens)
    return by_label


def _shown(models: Models, label: str) -> str:
    """A label may hold a lone surrogate, which UTF-8 cannot carry."""
    return label.encode(errors="replace").decode() if label in models.by_label else _OTHERS


def _model_counters(by_label: Mapping[str, Tally]) -> Iterator[Metric]:
    def counter(name: str, meaning: str, value_of: Callable[[Tally], int]) -> Metric:
        values = {label: value_of(tally) for label, tally in by_label.items()}
        return _family(CounterMetricFamily, name, meaning, "model", values)

    for name, meaning in _PAGE_COUNTERS.items():
        yield counter(name, meaning, lambda tally, name=name: tally.pages[name])  # type: ignore[misc]
    meaning = "Tokens that engines asked for, counting a request once."
    yield counter(
        "asked_tokens", meaning, lambda tally: tally.tokens["lookup_pages"] + tally.tokens["unanswered_pages"]
    )
    yield counter("found_tokens", "Tokens that lookups found.", lambda tally: tally.tokens["found_pages"])
    yield counter("fetched_tokens", "Tokens that engines read.", lambda tally: tally.tokens["fetched_pages"])
    yield counter("model_read_bytes", "Bytes that clients read.", lambda tally: tally.pages["get_bytes"])
    yield counter("model_written_bytes", "Bytes that clients wrote.", lambda tally: tally.pages["put_bytes"])
    misses = {
        (label, reason.value): pages
        for label, tally in by_label.items()
        for reason, pages in ever_missed(tally.pages).items()
    }
    meaning = "Pages that a request's first lookup missed, or that its client then could not read."
    yield _family(CounterMetricFamily, "model_missed_pages", meaning, "model reason", misses)


def _model_space(collector: Collector, snapshot: Snapshot) -> Iterator[Metric]:
    models = collector.history.models
    used_bytes: Counter[tuple[str, str]] = Counter()
    for state in snapshot.namespaces:
        shown = _shown(models, state.namespace.label)
        used_bytes.update({(shown, "memory"): state.used_bytes, (shown, "disk"): state.disk_bytes})
    quota_bytes = {
        _shown(models, label): size for label, size in snapshot.quota_bytes.items() if label in models.by_label
    }
    yield _family(GaugeMetricFamily, "model_used_bytes", "What a model's pages take.", "model tier", used_bytes)
    meaning = "The most memory that each of a model's namespaces may take."
    yield _family(GaugeMetricFamily, "model_quota_bytes", meaning, "model", quota_bytes)
    meaning = "Quotas whose label is that of no model."
    yield GaugeMetricFamily("kvstore_unmatched_quotas", meaning, len(unmatched_quotas(collector.history, snapshot)))


def _traffic(collector: Collector) -> Iterator[Metric]:
    misses = {reason.value: collector.counters.total[f"missed_{reason.value}"] for reason in Reason}
    yield _family(CounterMetricFamily, "missed_pages", "Pages that a request's first lookup missed.", "reason", misses)
    moved = {name.removesuffix("_bytes"): collector.moved_bytes[name] for name in BYTE_COUNTERS}
    yield _family(CounterMetricFamily, "moved_bytes", "Bytes that clients moved.", "way", moved)
    for name, meaning in _TRANSPORT_COUNTERS.items():
        values = {transport: collector.engines.by_transport[transport, name] for transport in TRANSPORTS}
        yield _family(CounterMetricFamily, f"transport_{name}", meaning, "transport", values)
    errors = {name: collector.engines.errors[name] for name in ERROR_COUNTERS}
    yield _family(CounterMetricFamily, "client_troubles", "What went wrong for clients.", "kind", errors)
    events = {kind: collector.log_counts[kind] for kind in _EVENTS}
    yield _family(CounterMetricFamily, "events", "Changes to the cluster.", "kind", events)

    latency = HistogramMetricFamily("kvstore_call_seconds", "Calls as clients timed them.", labels=["stage"])
    for stage, histogram in collector.engines.latency_us.items():
        latency.add_metric([stage], _buckets(histogram, 1e-6, range(5, 25)), histogram.total * 1e-6)
    yield latency
    ages = collector.eviction_age_s
    meaning = "Time since a page's last use when it was evicted."
    yield HistogramMetricFamily("kvstore_eviction_age_seconds", meaning, _buckets(ages, 1, range(20)), ages.total)


def _family(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    name: str,
    meaning: str,
    labels: str,
    values: Mapping[Any, float],
) -> Metric:
    """With several `labels`, which spaces separate, each key is a tuple."""
    family = kind(f"kvstore_{name}", meaning, labels=labels.split())
    for key, value in values.items():
        family.add_metric(key if isinstance(key, tuple) else [key], value)
    return family


def _buckets(histogram: Histogram, unit: float, shown: Iterable[int]) -> list[tuple[str, float]]:
    up_to = list(accumulate(histogram.counts))
    return [*((f"{2**bucket * unit:g}", up_to[bucket]) for bucket in shown), ("+Inf", up_to[-1])]
