"""The cluster's parts: how full it is, and its namespaces, nodes, disks, transports and engines."""

from kvstore_cli.common.namespaces import users
from kvstore_cli.common.text import counted, duration, engine_of, namespace_name, percent
from kvstore_cli.stats.sections import Line, Section, Stats, Table
from kvstore_proto.counters import ERROR_COUNTERS
from kvstore_proto.pages.names import VERSION_TRAIT
from kvstore_proto.settings.sizes import format_size


def summary(stats: Stats) -> Section:
    ranks = counted(stats["ranks"], "rank") + (f" of {stats['world_size']} expected" if stats["world_size"] else "")
    nodes = counted(len(stats["nodes"]), "node")
    if missing := [f"{len(stats[f'{how}_nodes'])} {how}" for how in ("silent", "lost") if stats[f"{how}_nodes"]]:
        nodes += f" (and {', '.join(missing)})"
    lines = {
        "Cluster": f"{nodes}, {ranks}, up {duration(stats['uptime_s'])}",
        "Memory": _fullness(stats),
    }
    if stats.get("replica_bytes"):
        lines["Memory"] += f"; {format_size(stats['replica_bytes'])} of that in replicas"
    if disk := stats.get("disk"):
        lines["On disk"] = _fullness(disk)
    return _headed(lines)


def details(stats: Stats) -> list[Section]:
    """Their counts run from the service's start, or for disks from their node's."""
    title = f"Since this service began to lead, {duration(stats['uptime_s'])} ago"
    tables = _nodes(stats), _disks(stats), _transports(stats), _engines(stats), _latency(stats)
    sections: list[Section] = [[_namespaces(stats)], [title, *_totals(stats)]]
    return sections + [[table] for table in tables]


def _totals(stats: Stats) -> Section:
    lines = {
        "Read": f"{format_size(stats['local_read_bytes'])} on the same host,"
        f" {format_size(stats['remote_read_bytes'])} remote",
        "Written": f"{counted(stats['written_pages'], 'page')}; {stats['never_asked_pages']:,} never asked for",
    }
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
    return _headed(lines)


def _namespaces(stats: Stats) -> Table:
    on_disk = ["On disk"] if stats.get("disk") else []
    engine = ["Engine"] if any(engine_of(namespace["traits"]) for namespace in stats["namespaces"]) else []
    running = users(stats)
    rows = [
        [
            namespace_name(namespace["label"], namespace["id"], namespace["traits"].get(VERSION_TRAIT)),
            f"{namespace['pages']:,}",
            format_size(namespace["used_bytes"]),
            *(f"{namespace['disk_pages']:,}" for _ in on_disk),
            running[namespace["id"]] or ("-" if running[None] else "none"),  # An older engine does not say.
            *(engine_of(namespace["traits"]) or "-" for _ in engine),
        ]
        for namespace in sorted(stats["namespaces"], key=lambda namespace: -namespace["used_bytes"])
        if namespace["pages"] or namespace.get("disk_pages") or running[namespace["id"]]
    ]
    return Table(["Namespace", "Pages", "Size", *on_disk, "Used by", *engine], rows)


def _nodes(stats: Stats) -> Table:
    rows = [
        [
            node["name"] + state + (f" ({node['drain'].upper()})" if node.get("drain") else ""),
            format_size(node["used_bytes"]),
            format_size(node["capacity_bytes"]),
            "yes" if node["pinned"] else "NO",
            ",".join(sorted({str(part["numa_node"]) for part in node["segments"] if part["numa_node"] >= 0})) or "-",
            format_size(node["local_read_bytes"]),
            format_size(node["remote_read_bytes"]),
            _version(node),
        ]
        for state, nodes in {" (SUSPECT)": stats["silent_nodes"], "": stats["nodes"]}.items()
        for node in nodes
    ]
    return Table(["Node", "Used", "Capacity", "Pinned", "NUMA", "Same host", "Remote", "Protocol"], rows)


def _disks(stats: Stats) -> Table:
    rows = [
        [
            node["name"] + (" (RECOVERING)" if disk["is_recovering"] else ""),
            *(format_size(disk[f"{name}_bytes"]) for name in ("used", "capacity", "read", "written", "skipped")),
            f"{disk['errors']:,}",
        ]
        for node in (*stats["silent_nodes"], *stats["nodes"])
        if (disk := node.get("disk"))
    ]
    return Table(["Disk of", "Used", "Capacity", "Read", "Written", "Skipped", "Errors"], rows)


def _transports(stats: Stats) -> Table:
    rows = [
        [name, format_size(counts["get_bytes"]), format_size(counts["put_bytes"]), f"{counts['fallbacks']:,}"]
        for name, counts in stats.get("transports", {}).items()
        if any(counts.values())
    ]
    return Table(["Transport", "Read", "Written", "Fallbacks"], rows)


def _engines(stats: Stats) -> Table:
    shown = [engine for engine in stats["engines"] if engine["ranks"] or any(engine[name] for name in ERROR_COUNTERS)]
    shown.sort(key=lambda engine: -sum(engine[name] for name in ERROR_COUNTERS))
    rows = [
        [engine["name"], engine["ranks"], *(f"{engine[name]:,}" for name in ERROR_COUNTERS), _version(engine)]
        for engine in shown
    ]
    return Table(["Engine", "Ranks", "Timeouts", "Failed puts", "Corrupt", "Fallbacks", "Protocol"], rows)


def _latency(stats: Stats) -> Table:
    rows = [
        [stage, f"{calls['count']:,}", f"{calls['p50']:.2f}", f"{calls['p99']:.2f}"]
        for stage, calls in stats["latency_ms"].items()
        if calls["count"]
    ]
    return Table(["Stage", "Calls", "Median ms", "p99 ms"], rows)


def _fullness(tier: Stats) -> str:
    used_bytes, capacity_bytes = tier["used_bytes"], tier["capacity_bytes"]
    sizes = f"{format_size(used_bytes)} of {format_size(capacity_bytes)}"
    return f"{counted(tier['pages'], 'page')}, {sizes} ({percent(used_bytes, capacity_bytes)})"


def _headed(lines: dict[str, str]) -> Section:
    return [Line(f"{name:<10}", text) for name, text in lines.items()]


def _version(peer: Stats) -> str:
    return str(peer.get("protocol_version", "-"))  # An older service does not say.
