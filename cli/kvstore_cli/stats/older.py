"""Stats from a service of release 70896e6, which has no history and knows only namespaces."""

from collections import Counter
from typing import Any


def fill_in(stats: dict[str, Any]) -> None:
    """Adds the fields of today's service, as far as they can be worked out."""
    window_s = stats["lately"]["window_s"]
    stats["period"] = {"asked_s": window_s, "length_s": window_s, "before_s": 0, "kept_s": 2 * 86400}
    stats["period"] |= {"gaps": [], "dropped_events": [], "why_unsaved": None}
    stats |= {"unmatched_quotas": [], "lost_nodes": [], "curve_doubt": None if stats["curve"] else "little_traffic"}
    stats["full_bytes"] = stats["capacity_bytes"]
    labels = dict.fromkeys(namespace["label"] for namespace in stats["namespaces"])
    stats["models"] = [_model([each for each in stats["namespaces"] if each["label"] == label]) for label in labels]


def _model(namespaces: list[dict[str, Any]]) -> dict[str, Any]:
    has_tokens = any(namespace["page_tokens"] for namespace in namespaces)
    counts: Counter[str] = Counter()
    misses: Counter[str] = Counter()
    for namespace in namespaces:
        lately, size = namespace["lately"], namespace["page_tokens"] if has_tokens else 1
        counts.update(
            asked=size * lately["lookup_pages"],
            fetched=size * min(lately["fetched_pages"], lately["hit_pages"]),
            found_not_fetched=size * lately["found_not_fetched_pages"],
            found_on_disk=0,
            asked_pages=lately["lookup_pages"],
            written_pages=lately["written_pages"],
        )
        misses.update({reason: size * pages for reason, pages in lately["misses"].items()})
    requests: dict[str, Any] = {"unit": "tokens" if has_tokens else "pages", **counts, "misses": misses}
    requests["fetched_rate"] = counts["fetched"] / counts["asked"] if counts["asked"] else None
    return {
        "label": namespaces[0]["label"],
        **requests,
        "saved_tokens": counts["fetched"] if has_tokens else None,
        "current": requests,
        "settled": requests,
        **{name: sum(namespace[name] for namespace in namespaces) for name in ("pages", "used_bytes")},
        "disk_bytes": 0,
        "quota_bytes": None,
        "namespace_ids": [namespace["id"] for namespace in namespaces],
    }
