"""The service's stats as lines of text, for `kvstore stats` and `kvstore top`."""

from collections import Counter
from typing import Any

from kvstore_cli.common.complaints import complaints, failed_drives
from kvstore_cli.common.text import (
    bar,
    counted,
    differences,
    duration,
    engine_of,
    in_tiers,
    namespace_name,
    percent,
    plain,
    table,
)
from kvstore_cli.stats.advice import advise
from kvstore_proto.counters import ERROR_COUNTERS
from kvstore_proto.pages.names import VERSION_TRAIT
from kvstore_proto.settings.sizes import format_size

Stats = dict[str, Any]

_MAX_ROWS = 16


def describe(stats: Stats, with_changes: bool) -> list[str]:
    sections = [
        _summary(stats),
        _misses(stats),
        _curve(stats),
        _disk_curve(stats),
        _namespaces(stats),
        _nodes(stats),
        _disks(stats),
        [f"Trouble: {sentence}." for sentence in [*failed_drives(stats), *complaints(stats)][:_MAX_ROWS]],
        _transports(stats),
        _engines(stats),
        _latency(stats),
        _changes(stats) if with_changes else [],
        [f"Advice: {advice}"] if (advice := advise(stats)) else [],
    ]
    return [line for section in sections if section for line in [*section, ""]][:-1]


def _summary(stats: Stats) -> list[str]:
    lately, used_bytes, capacity_bytes = stats["lately"], stats["used_bytes"], stats["capacity_bytes"]
    ranks = counted(stats["ranks"], "rank") + (f" of {stats['world_size']} expected" if stats["world_size"] else "")
    hits = f"{_rate(stats)} of {counted(stats['lookup_pages'], 'page')}"
    if tokens := stats["lookup_tokens"]:
        hits += f", {percent(stats['hit_tokens'], tokens)} of {counted(tokens, 'token')}"
    fetched = counted(stats["fetched_pages"], "page")
    if stats["fetched_tokens"]:
        fetched += f" ({counted(stats['fetched_tokens'], 'token')})"
    lines = {
        "Cluster": f"{counted(len(stats['nodes']), 'node')}, {ranks}, up {duration(stats['uptime_s'])}",
        "Stored": f"{counted(stats['pages'], 'page')}, {format_size(used_bytes)} of {format_size(capacity_bytes)}"
        f" ({percent(used_bytes, capacity_bytes)})",
        "Hit rate": f"{hits}; {_rate(lately)} in the last {duration(lately['window_s'])}",
        "Fetched": f"{fetched}; {stats['found_not_fetched_pages']:,} found and not fetched",
        "Read": f"{format_size(stats['local_read_bytes'])} on the same host,"
        f" {format_size(stats['remote_read_bytes'])} remote",
        "Written": f"{counted(stats['written_pages'], 'page')}; {stats['never_asked_pages']:,} never asked for",
    }
    if stats.get("replica_bytes"):
        lines["Stored"] += f"; {format_size(stats['replica_bytes'])} of that in replicas"
    if disk := stats.get("disk"):
        lines["Stored"] += " in memory"
        used_bytes, capacity_bytes = disk["used_bytes"], disk["capacity_bytes"]
        lines["On disk"] = (
            f"{counted(disk['pages'], 'page')}, {format_size(used_bytes)} of {format_size(capacity_bytes)}"
            f" ({percent(used_bytes, capacity_bytes)})"
        )
        if stats["hit_pages"]:
            lines["On disk"] += f"; {percent(stats['disk_hit_pages'], stats['hit_pages'])} of the hits came from there"
    if (ages := stats["eviction_age_s"])["count"]:
        lines["Evicted"] = (
            f"{counted(ages['count'], 'page')}; half within {duration(ages['p50'])} of their last use,"
            f" a tenth within {duration(ages['p10'])}"
        )
    if ttl_s := stats.get("page_ttl_s"):
        lines["Expiry"] = f"pages go after {duration(ttl_s)} unused"
        if old := sum(node["protocol_version"] == 1 for node in stats["nodes"]):
            lines["Expiry"] += f"; until they are upgraded, {counted(old, 'node')} will not erase them"
    if stats.get("unerased_bytes"):
        lines["Erasing"] = f"{format_size(stats['unerased_bytes'])} still to be overwritten"
    if (directory := stats.get("directory")) and directory["limit_bytes"]:  # An older service does not say.
        lines["Directory"] = (
            f"{format_size(directory['memory_bytes'])} of the {format_size(directory['limit_bytes'])}"
            " that the service's memory_limit leaves for it"
        )
        if directory["evicted_pages"]:
            lines["Directory"] += f"; {counted(directory['evicted_pages'], 'page')} evicted to stay within that"
    return [f"{name:<10}{text}" for name, text in lines.items()]


def _misses(stats: Stats) -> list[str]:
    lately = stats["lately"]["misses"]
    rows = [
        [reason.replace("_", " "), f"{pages:,}", percent(pages, stats["lookup_pages"]), f"{lately[reason]:,}"]
        for reason, pages in Counter[str](stats["misses"]).most_common()
        if pages
    ]
    return table(["Missed because", "Pages", "Of lookups", "Lately"], rows)


def _curve(stats: Stats) -> list[str]:
    names = {0.5: "half", 1: "as now", 2: "twice", 4: "four times", None: "unlimited"}
    rates = {names[point["memory_factor"]]: point["hit_rate"] for point in stats["curve"]}
    return table(["With memory", "Hit rate", ""], [[name, percent(rate, 1), bar(rate)] for name, rate in rates.items()])


def _disk_curve(stats: Stats) -> list[str]:
    """A store that has evicted nothing has no use for a disk."""
    points = stats.get("disk_curve", []) if stats.get("disk") or stats["evicted_pages"] else []
    rows = [
        [format_size(point["disk_bytes"]) if point["disk_bytes"] else "none", percent(rate, 1), bar(rate)]
        for point in points
        for rate in [point["hit_rate"]]
    ]
    return table(["With disk", "Hit rate", ""], rows)


def _namespaces(stats: Stats) -> list[str]:
    on_disk = ["On disk"] if stats.get("disk") else []
    engine = ["Engine"] if any(engine_of(namespace["traits"]) for namespace in stats["namespaces"]) else []
    rows = [
        [
            namespace_name(namespace["label"], namespace["id"], namespace["traits"].get(VERSION_TRAIT)),
            f"{namespace['pages']:,}",
            format_size(namespace["used_bytes"]),
            *(f"{namespace['disk_pages']:,}" for _ in on_disk),
            f"{namespace['lookup_pages']:,}",
            _rate(namespace),
            _rate(namespace["lately"]),
            *(engine_of(namespace["traits"]) or "-" for _ in engine),
        ]
        for namespace in sorted(stats["namespaces"], key=lambda namespace: -namespace["used_bytes"])
    ]
    return _first_rows(["Namespace", "Pages", "Size", *on_disk, "Asked", "Hit rate", "Lately", *engine], rows)


def _nodes(stats: Stats) -> list[str]:
    rows = [
        [
            node["name"] + state + (f" ({node['drain'].upper()})" if node.get("drain") else ""),
            format_size(node["used_bytes"]),
            format_size(node["capacity_bytes"]),
            "yes" if node["pinned"] else "NO",
            ",".join(sorted({str(part["numa_node"]) for part in node["segments"] if part["numa_node"] >= 0})) or "-",
            percent(node["hit_pages"], stats["lookup_pages"]),
            format_size(node["local_read_bytes"]),
            format_size(node["remote_read_bytes"]),
            _version(node),
        ]
        for state, nodes in {" (SUSPECT)": stats["silent_nodes"], "": stats["nodes"]}.items()
        for node in nodes
    ]
    return _first_rows(["Node", "Used", "Capacity", "Pinned", "NUMA", "Hits", "Same host", "Remote", "Protocol"], rows)


def _disks(stats: Stats) -> list[str]:
    rows = [
        [
            node["name"] + (" (RECOVERING)" if disk["is_recovering"] else ""),
            *(format_size(disk[f"{name}_bytes"]) for name in ("used", "capacity", "read", "written", "skipped")),
            f"{disk['errors']:,}",
        ]
        for node in (*stats["silent_nodes"], *stats["nodes"])
        if (disk := node.get("disk"))
    ]
    return _first_rows(["Disk of", "Used", "Capacity", "Read", "Written", "Skipped", "Errors"], rows)


def _transports(stats: Stats) -> list[str]:
    rows = [
        [name, format_size(counts["get_bytes"]), format_size(counts["put_bytes"]), f"{counts['fallbacks']:,}"]
        for name, counts in stats.get("transports", {}).items()
        if any(counts.values())
    ]
    return table(["Transport", "Read", "Written", "Fallbacks"], rows)


def _engines(stats: Stats) -> list[str]:
    shown = [engine for engine in stats["engines"] if engine["ranks"] or any(engine[name] for name in ERROR_COUNTERS)]
    shown.sort(key=lambda engine: -sum(engine[name] for name in ERROR_COUNTERS))
    rows = [
        [engine["name"], engine["ranks"], *(f"{engine[name]:,}" for name in ERROR_COUNTERS), _version(engine)]
        for engine in shown
    ]
    return _first_rows(["Engine", "Ranks", "Timeouts", "Failed puts", "Bad checksums", "Fallbacks", "Protocol"], rows)


def _latency(stats: Stats) -> list[str]:
    rows = [
        [stage, f"{calls['count']:,}", f"{calls['p50']:.2f}", f"{calls['p99']:.2f}"]
        for stage, calls in stats["latency_ms"].items()
        if calls["count"]
    ]
    return table(["Stage", "Calls", "Median ms", "p99 ms"], rows)


def _changes(stats: Stats) -> list[str]:
    lately = stats["lately"]
    rates = f"hit rate {_rate(lately)}, after {_rate(stats['earlier'])} before"
    lines = [f"In the last {duration(lately['window_s'])}: {rates}"]
    lines += [f"  {duration(event['ago_s']):>7} ago  {_event(event)}" for event in stats["events"]]
    return lines if stats["events"] else [*lines, "  No node, namespace or engine changed, and nothing was cleared."]


def _event(event: Stats) -> str:
    node, label = plain(event.get("node")), plain(event.get("label"))
    match event["kind"]:
        case "service_started":
            return "the metadata service started or took over; its stats begin here"
        case "node_joined":
            return f"node {node} joined"
        case "node_restarted":
            return f"node {node} restarted, with the pages that its keeper or its disk held"
        case "node_silent":
            return f"node {node} stopped answering"
        case "node_returned":
            return f"node {node} answered again"
        case "node_lost":
            return f"node {node} was lost, with {format_size(event['used_bytes'])} of pages"
        case "drain_started":
            return f"node {node} began to drain, with {format_size(event['used_bytes'])} of pages"
        case "drain_undone":
            return f"node {node} stopped draining, and takes writes again"
        case "node_drained":
            return f"node {node} was drained"
        case "node_left":
            return f"node {node} left, drained"
        case "pull_failed":
            return f"node {node} could not copy pages from node {plain(event['source'])}: {plain(event['why'])}"
        case "cleared":
            what = "every namespace" if event["label"] is None else label
            return f"{plain(event['who'])} cleared {what} ({in_tiers(event['pages'], event.get('disk_pages', 0))})"
        case "namespace_new":
            beside = f"; beside the nearest other, {differences(event['differs'])}" if event["differs"] else ""
            return f"namespace {label} appeared{beside}"
        case "engine_returned":
            return f"engine {plain(event['engine'])} came back, as after a restart"
    return plain(event["kind"])


def _version(peer: Stats) -> str:
    return str(peer.get("protocol_version", "-"))  # An older service does not say.


def _rate(outcomes: Stats) -> str:
    return percent(outcomes["hit_pages"], outcomes["lookup_pages"])


def _first_rows(header: list[str], rows: list[list[Any]]) -> list[str]:
    more = [f"and {len(rows) - _MAX_ROWS} more, which --json lists"] if len(rows) > _MAX_ROWS else []
    return table(header, rows[:_MAX_ROWS]) + more
