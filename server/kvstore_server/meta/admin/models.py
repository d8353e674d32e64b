"""The part of `kvstore stats` that is by model: the hit rate over a period, the space in use, and the quota."""

import math
from collections import defaultdict
from typing import Any

from kvstore_proto.pages.names import short_id
from kvstore_server.meta.admin.outcomes import outcomes
from kvstore_server.meta.events import NamespaceState, Snapshot
from kvstore_server.meta.stats.collector import Collector
from kvstore_server.meta.stats.curves import MAX_QUOTA_CURVES, Curves
from kvstore_server.meta.stats.history import KEPT_S, History, Sample, difference
from kvstore_server.meta.stats.models import OTHERS, Tally

_PERIOD_S = 3600.0
CURRENT_S = 300.0
_SETTLES_S = 10.0  # By then an engine has read or written a request's pages, and said so.


def by_model(collector: Collector, snapshot: Snapshot, since_s: float | None, now: float) -> dict[str, Any]:
    history, asked_s = collector.history, since_s or _PERIOD_S
    at, tallies = history.at(now), history.models.tallies
    start = history.sample_before(at - asked_s)
    start_before, at_start = history.sample_before(2 * start.at - at), start.tallies()
    period, before = difference(tallies, at_start), difference(at_start, start_before.tallies())
    at_current_start = history.sample_before(at - CURRENT_S).tallies()
    current = difference(tallies, at_current_start)
    settled = difference(history.sample_before(at - _SETTLES_S).tallies(), at_current_start)

    stored: defaultdict[str | None, list[NamespaceState]] = defaultdict(list)
    for state in snapshot.namespaces:
        label = state.namespace.label
        stored[label if label in history.models.by_label else None].append(state)
    rows: dict[str | None, int] = {label: model.row for label, model in history.models.by_label.items()}
    models = [
        {
            "label": label,
            **_requests(period[row]),
            "before": _requests(before[row]),
            "current": _requests(current[row]),
            "settled": _requests(settled[row]),
            "pages": sum(state.pages for state in stored[label]),
            "used_bytes": sum(state.used_bytes for state in stored[label]),
            "disk_bytes": sum(state.disk_bytes for state in stored[label]),
            "quota_bytes": None if label is None else snapshot.quota_bytes.get(label),
            "namespace_ids": [short_id(state.namespace.encoded) for state in stored[label]],
        }
        for label, row in (rows | {None: OTHERS}).items()
        if stored[label] or period[row].pages or before[row].pages
    ]
    return {
        "period": _period(history, asked_s, start, start_before, at),
        "models": models,
        "unmatched_quotas": unmatched_quotas(history, snapshot),
    }


def unmatched_quotas(history: History, snapshot: Snapshot) -> list[str]:
    """A model that was here before a restart is no typing mistake."""
    labels = {state.namespace.label for state in snapshot.namespaces} | history.models.by_label.keys()
    return sorted(snapshot.quota_bytes.keys() - labels)


def quota_outlook(curves: Curves, encoded: bytes, quota_bytes: int | None) -> dict[str, Any] | None:
    """For one namespace. It is None without a quota."""
    if quota_bytes is None:
        return None
    quota = curves.quotas.get(encoded)
    curve, is_crowded = quota and quota.curve, len(curves.quotas) > MAX_QUOTA_CURVES
    return {
        "size_bytes": quota_bytes,
        "binds": bool(quota and quota.binds),
        "curve": [
            {"size_bytes": round(factor * quota_bytes), "hit_rate": rate}
            for factor, rate in (curve.estimate() if curve else ())
            if math.isfinite(factor)
        ],
        "curve_doubt": curve.doubt() if curve else "not_followed" if is_crowded else "little_traffic",
    }


def _requests(tally: Tally) -> dict[str, Any]:
    """Only a page that was both found and read counts as fetched, since a get may be repeated or have no lookup."""
    unit = "tokens" if tally.tokens or not tally.pages else "pages"
    counts = outcomes(tally.tokens if unit == "tokens" else tally.pages)
    asked, fetched = counts["lookup_pages"], min(counts["fetched_pages"], counts["hit_pages"])
    return {
        "unit": unit,
        "asked": asked,
        "fetched": fetched,
        "fetched_rate": fetched / asked if asked else None,
        "found_not_fetched": counts["found_not_fetched_pages"],
        "found_on_disk": counts["disk_hit_pages"],
        "misses": counts["misses"],
        "asked_pages": outcomes(tally.pages)["lookup_pages"],
        "written_pages": tally.pages["written_pages"],
        "saved_tokens": fetched if unit == "tokens" else None,
        "read_bytes": tally.pages["get_bytes"],
        "written_bytes": tally.pages["put_bytes"],
    }


def _period(history: History, asked_s: float, start: Sample, start_before: Sample, at: float) -> dict[str, Any]:
    return {
        "asked_s": asked_s,
        "length_s": at - start.at,
        "before_s": start.at - start_before.at,
        "before_lacks_s": sum(max(min(end, start.at) - max(begin, start_before.at), 0) for begin, end in history.gaps),
        "kept_s": KEPT_S,
        "gaps": [
            {"ago_s": at - end, "length_s": end - max(begin, start.at)} for begin, end in history.gaps if end > start.at
        ],
        "dropped_events": sorted(kind for kind, up_to in history.dropped_up_to.items() if up_to >= at - asked_s),
        "why_unsaved": history.why_unsaved,
    }
