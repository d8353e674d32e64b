"""The answer to `kvstore stats`. docs/hit-rate.md says what each figure means."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from kvstore_proto.pages.names import namespace_id
from kvstore_proto.settings import Address
from kvstore_server.meta.core.store import Store
from kvstore_server.meta.directory.nodes import Member
from kvstore_server.meta.directory.reasons import Reason
from kvstore_server.meta.stats.clients import TROUBLES
from kvstore_server.meta.stats.collector import BYTE_COUNTS
from kvstore_server.meta.stats.counters import ByNamespace, Histogram

LATELY_S = 300.0
_MAX_EVENTS_UNASKED = 20


def stats(store: Store, since_s: float | None, now: float) -> dict[str, Any]:
    ledger, live = store.ledger, list(store.members.live())
    lately_from, lately = ledger.tallies.since(now - (since_s or LATELY_S))
    earlier: ByNamespace = ledger.tallies.by_namespace.copy()
    earlier.update({name: tally - lately[name] for name, tally in earlier.items() if name in lately})
    events = [event for event in ledger.events if event.at >= now - (since_s or LATELY_S)]
    engines = {name: (engine, engine.live_ranks(now)) for name, engine in ledger.engines.by_name.items()}
    expected = [store.world_size, *(member.info.world_size for member in live)]
    expected += [engine.world_size for engine, ranks in engines.values() if ranks]
    return {
        "uptime_s": now - ledger.started_at,
        "pages": sum(tree.pages for tree in store.trees.values()),
        "parts": sum(member.parts for member in live),
        "used_bytes": sum(member.used_bytes for member in live),
        "capacity_bytes": sum(member.capacity_bytes for member in live),
        **_outcomes(ledger.tallies.total),
        **_tokens(store, ledger.tallies.by_namespace),
        **{name: ledger.traffic[name] for name in BYTE_COUNTS},
        "lately": {"window_s": now - lately_from, **_outcomes(_summed(lately)), **_tokens(store, lately)},
        "earlier": _outcomes(_summed(earlier)),
        "nodes": [_node(member) for member in live],
        "silent_nodes": [_node(member) for member in store.members.connected.values() if member not in live],
        "namespaces": [
            {
                "id": namespace_id(name)[:8],
                "label": tree.namespace.label,
                "traits": dict(tree.namespace.traits),
                "page_tokens": tree.namespace.page_tokens,
                "pages": tree.pages,
                "used_bytes": tree.used_bytes,
                **_outcomes(ledger.tallies.by_namespace.get(name, Counter())),
                "lately": _outcomes(lately.get(name, Counter())),
            }
            for name, tree in store.trees.items()
        ],
        "engines": [
            {"name": name, "ranks": ranks, **{trouble: engine.troubles[trouble] for trouble in TROUBLES}}
            for name, (engine, ranks) in engines.items()
        ],
        "ranks": sum(ranks for _, ranks in engines.values()),
        "world_size": max(expected) or None,
        "eviction_age_s": _spread(ledger.eviction_age_s, 1),
        "latency_ms": {stage: _spread(calls, 1e-3) for stage, calls in ledger.engines.latency_us.items()},
        "curve": [
            {"memory_factor": None if math.isinf(factor) else factor, "hit_rate": rate}
            for factor, rate in store.curve.estimate()
        ],
        "events": [
            {"ago_s": now - event.at, "kind": event.kind, **event.details}
            for event in (events if since_s else events[-_MAX_EVENTS_UNASKED:])
        ],
    }


def _outcomes(tally: Mapping[str, int]) -> dict[str, Any]:
    """A page that a lookup found and its client then could not read is a miss, with the client's reason."""
    count = Counter(tally)
    misses = {
        reason.value: max(count[f"missed_{reason.value}"] - count[f"refound_{reason.value}"], 0) for reason in Reason
    }
    corrupt = min(count["corrupt_pages"], count["failed_read_pages"])
    unreachable = min(count["unreachable_pages"], count["failed_read_pages"] - corrupt) + count["hidden_pages"]
    misses[Reason.CORRUPT.value] += corrupt
    misses[Reason.UNREACHABLE.value] += unreachable + count["unanswered_pages"]
    unfetched = max(count["found_pages"] - count["fetched_pages"], 0)
    hit_pages = count["found_pages"] - min(corrupt + unreachable, unfetched)
    lookup_pages = hit_pages + sum(misses.values())
    return {
        "lookup_pages": lookup_pages,
        "hit_pages": hit_pages,
        "hit_rate": hit_pages / lookup_pages if lookup_pages else None,
        "misses": misses,
        "fetched_pages": count["fetched_pages"],
        "found_not_fetched_pages": max(hit_pages - count["fetched_pages"], 0),
        "written_pages": count["written_pages"],
        "never_asked_pages": max(count["written_pages"] - count["first_asked_pages"], 0),
        "evicted_pages": count["evicted_pages"],
    }


def _tokens(store: Store, by_namespace: ByNamespace) -> dict[str, int]:
    sized = [
        (store.trees[name].namespace.page_tokens, _outcomes(tally))
        for name, tally in by_namespace.items()
        if name in store.trees
    ]
    return {
        f"{what}_tokens": sum(tokens * outcomes[f"{what}_pages"] for tokens, outcomes in sized)
        for what in ("lookup", "hit", "fetched")
    }


def _summed(by_namespace: ByNamespace) -> Counter[str]:
    total: Counter[str] = Counter()
    for tally in by_namespace.values():
        total.update(tally)
    return total


def _node(member: Member) -> dict[str, Any]:
    info = member.info
    return {
        "name": info.name,
        "address": str(Address(info.host, info.port)),
        "parts": member.parts,
        "used_bytes": member.used_bytes,
        "copy_bytes": member.copy_bytes,
        "capacity_bytes": member.capacity_bytes,
        "pinned": info.pinned,
        "segments": [
            {"size_bytes": segment.size_bytes, "numa_node": segment.numa_node, "huge_pages": segment.huge_pages}
            for segment in info.segments
        ],
        **{name: member.counts[name] for name in ("hit_pages", *BYTE_COUNTS)},
    }


def _spread(histogram: Histogram, scale: float) -> dict[str, float | None]:
    quantiles = {name: histogram.quantile(share) for name, share in {"p10": 0.1, "p50": 0.5, "p99": 0.99}.items()}
    return {"count": sum(histogram.counts), **{name: value and value * scale for name, value in quantiles.items()}}
