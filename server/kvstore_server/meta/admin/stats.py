"""The answer to `kvstore stats`. docs/hit-rate.md says what each field means."""

import math
from collections import Counter
from typing import Any

from kvstore_proto.counters import BYTE_COUNTERS, ERROR_COUNTERS, TRANSPORT_COUNTERS, TRANSPORTS
from kvstore_proto.net.wire import VERSION
from kvstore_proto.pages.names import short_id
from kvstore_proto.settings import Address
from kvstore_server.meta.admin.models import CURRENT_S, by_model, quota_outlook
from kvstore_server.meta.admin.outcomes import outcomes
from kvstore_server.meta.events import DiskState, NodeState, Snapshot
from kvstore_server.meta.stats.collector import Collector
from kvstore_server.meta.stats.counters import ByNamespace, Histogram
from kvstore_server.meta.stats.models import EVERYTHING

_IN_TOKENS = "lookup", "hit", "fetched"
_LOST_FOR_S = 86400.0  # A node that is gone for longer is taken to be retired.
_MAX_EVENTS_UNASKED = 20
_DISK_SUMS = "capacity_bytes", "file_bytes", "read_bytes", "written_bytes", "admitted_bytes", "skipped_bytes", "errors"


def stats(collector: Collector, snapshot: Snapshot, since_s: float | None, now: float) -> dict[str, Any]:
    live = snapshot.live_nodes
    capacity_bytes, disks = sum(node.info.capacity_bytes for node in live), [node.disk for node in live if node.disk]
    lately_by_namespace = collector.counters.since(now - (since_s or CURRENT_S))
    history, curve = collector.history, collector.curves.memory
    lately_from = (at := history.at(now)) - (since_s or CURRENT_S)
    start = history.sample_before(lately_from)
    lately = history.models.tallies[EVERYTHING] - (earlier := start.tallies()[EVERYTHING])
    lately_tokens = outcomes(lately.tokens)
    events = [event for event in history.events if event.at >= lately_from]
    engines = {name: (engine, engine.live_ranks(now)) for name, engine in collector.engines.by_name.items()}
    expected = [collector.world_size, *(node.info.world_size for node in live)]
    expected += [engine.world_size for engine, ranks in engines.values() if ranks]
    return {
        "protocol_version": VERSION,
        "uptime_s": now - collector.started_at,
        "pages": sum(state.pages for state in snapshot.namespaces),
        "parts": sum(node.parts for node in live),
        "used_bytes": sum(node.used_bytes for node in live),
        "replica_bytes": snapshot.replica_bytes,
        "unerased_bytes": sum(node.unerased_bytes for node in (*live, *snapshot.suspect_nodes)),
        "page_ttl_s": None if math.isinf(snapshot.page_ttl_s) else snapshot.page_ttl_s,
        "capacity_bytes": capacity_bytes,
        "full_bytes": int(snapshot.full_share * capacity_bytes),
        "disk": {"pages": sum(state.disk_pages for state in snapshot.namespaces), **_disk_sums(disks)}
        if disks
        else None,
        **outcomes(collector.counters.total),
        **_tokens(collector, collector.counters.by_namespace),
        **{name: collector.moved_bytes[name] for name in BYTE_COUNTERS},
        "transports": _transports(collector.engines.by_transport),
        "lately": {
            "window_s": at - start.at,
            **outcomes(lately.pages),
            **{f"{what}_tokens": lately_tokens[f"{what}_pages"] for what in _IN_TOKENS},
        },
        "earlier": outcomes(earlier.pages),
        **by_model(collector, snapshot, since_s, now),
        "nodes": [_node(collector, node) for node in live],
        "silent_nodes": [_node(collector, node) for node in snapshot.suspect_nodes],
        "lost_nodes": [
            {"name": loss.event.info.name, "ago_s": now - loss.at}
            for loss in collector.lost_nodes
            if now - loss.at < _LOST_FOR_S
        ],
        "namespaces": [
            {
                "id": short_id(namespace.encoded),
                "label": namespace.label,
                "traits": dict(namespace.traits),
                "page_tokens": namespace.page_tokens,
                "pages": pages,
                "used_bytes": used_bytes,
                "disk_pages": disk_pages,
                **outcomes(collector.counters.by_namespace.get(namespace.encoded, Counter())),
                "lately": outcomes(lately_by_namespace.get(namespace.encoded, Counter())),
                "quota": quota_outlook(collector.curves, namespace.encoded, snapshot.quota_bytes.get(namespace.label)),
            }
            for namespace, pages, used_bytes, disk_pages, _ in snapshot.namespaces
        ],
        "engines": [
            {
                "name": name,
                "ranks": ranks,
                "namespace_id": engine.namespace_id,
                "namespace_ids": engine.live_namespace_ids(now),
                "protocol_version": engine.version,
                **{error: engine.errors[error] for error in ERROR_COUNTERS},
                "transports": _transports(engine.by_transport),
            }
            for name, (engine, ranks) in engines.items()
        ],
        "ranks": sum(ranks for _, ranks in engines.values()),
        "world_size": max(expected) or None,
        "directory": {
            "memory_bytes": snapshot.memory_bytes,
            "limit_bytes": None if math.isinf(snapshot.memory_limit_bytes) else snapshot.memory_limit_bytes,
            "evicted_pages": collector.evicted_for_memory_pages,
            "is_at_limit": collector.out_of_memory_at is not None and now - collector.out_of_memory_at < CURRENT_S,
        },
        "eviction_age_s": _spread(collector.eviction_age_s, 1),
        "latency_ms": {stage: _spread(calls, 1e-3) for stage, calls in collector.engines.latency_us.items()},
        "curve": [
            {"memory_factor": None if math.isinf(factor) else factor, "hit_rate": rate}
            for factor, rate in curve.estimate()
        ],
        "curve_doubt": curve.doubt(),
        "disk_curve": [
            {"disk_bytes": round(factor * capacity_bytes), "hit_rate": rate} for factor, rate in curve.estimate_disks()
        ],
        "events": [
            {"ago_s": at - event.at, "kind": event.kind, **event.details}
            for event in (events if since_s else events[-_MAX_EVENTS_UNASKED:])
        ],
    }


def _tokens(collector: Collector, by_namespace: ByNamespace) -> dict[str, int]:
    sized = [
        (collector.namespaces[name].page_tokens, outcomes(counts))
        for name, counts in by_namespace.items()
        if name in collector.namespaces
    ]
    return {f"{what}_tokens": sum(tokens * counts[f"{what}_pages"] for tokens, counts in sized) for what in _IN_TOKENS}


def _transports(counts: Counter[tuple[str, str]]) -> dict[str, dict[str, int]]:
    return {transport: {name: counts[transport, name] for name in TRANSPORT_COUNTERS} for transport in TRANSPORTS}


def _node(collector: Collector, node: NodeState) -> dict[str, Any]:
    info = node.info
    return {
        "name": info.name,
        "address": str(Address(info.host, info.port)),
        "parts": node.parts,
        "used_bytes": node.used_bytes,
        "copy_bytes": node.copy_bytes,
        "unerased_bytes": node.unerased_bytes,
        "capacity_bytes": info.capacity_bytes,
        "pinned": info.pinned,
        "has_keeper": info.has_keeper,
        "protocol_version": node.version,
        "is_shunned": node.is_shunned,
        "drain": node.drain,
        **{kind: sorted(engines) for kind, engines in node.complaints._asdict().items()},
        "segments": [
            {"size_bytes": segment.size_bytes, "numa_node": segment.numa_node, "huge_pages": segment.huge_pages}
            for segment in info.segments
            if not segment.is_staging
        ],
        "disk": node.disk
        and {
            **_disk_sums([node.disk]),
            "staging_bytes": sum(segment.size_bytes for segment in info.segments if segment.is_staging),
            "failed_drives": dict(node.disk.usage.failed_drives),
            "is_recovering": node.disk.usage.is_recovering,
        },
        **{name: collector.by_node[info.incarnation][name] for name in ("hit_pages", *BYTE_COUNTERS)},
    }


def _disk_sums(disks: list[DiskState]) -> dict[str, int]:
    listed = {"parts": sum(disk.parts for disk in disks), "used_bytes": sum(disk.used_bytes for disk in disks)}
    return listed | {name: sum(getattr(disk.usage, name) for disk in disks) for name in _DISK_SUMS}


def _spread(histogram: Histogram, scale: float) -> dict[str, float | None]:
    quantiles = {name: histogram.quantile(share) for name, share in {"p10": 0.1, "p50": 0.5, "p99": 0.99}.items()}
    return {"count": sum(histogram.counts), **{name: value and value * scale for name, value in quantiles.items()}}
