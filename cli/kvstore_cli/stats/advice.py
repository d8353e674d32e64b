"""One sentence of advice, where the stats support one."""

from typing import Any

from kvstore_cli.common.complaints import complaints, failed_drives
from kvstore_cli.common.text import ENGINES, differences, percent, plain
from kvstore_proto.pages.names import VERSION_TRAIT
from kvstore_proto.settings.sizes import format_size

_ENOUGH_PAGES = 100
_NOTABLE_SHARE = 0.1
_NOTABLE_GAIN = 0.03
_BY_REASON = {
    "unreachable": "were on nodes that did not answer: run kvstore doctor on the engines' hosts.",
    "node_lost": "were on a node that ended: only a kvstore-node with a keeper has them again after a restart.",
    "cleared": "had been cleared: kvstore stats --since 1h shows by whom.",
    "incomplete": "lacked one rank's or one pool's part: look for failed puts by engine.",
    "expired": "had expired: raise page_ttl_s, if you may keep pages for longer.",
    "corrupt": "failed their checksum: check the memory, the drives and the network of the nodes.",
}
_TO_FETCH = {
    "sglang": "lower prefetch_threshold, give SGLang a larger host pool, or use --hicache-storage-prefetch-policy"
    " wait_complete",
    "vllm": "give vLLM a larger cpu_bytes_to_use",
}
_TO_WRITE = {
    "sglang": "give SGLang --hicache-write-policy write_through",
    "vllm": "remove vLLM's access_mode",
}
_SLOW_DISKS = "were on nodes or disks that did not answer in time: run kvstore doctor, and upgrade any old engine."


def advise(stats: dict[str, Any]) -> str | None:
    """Returns only the most pressing advice."""
    if not stats["nodes"]:
        return "No node is serving: start kvstore-node, or put dram_size in an engine's extra config."
    if complaints(stats):
        return "Some engines have trouble with a node: run kvstore doctor on their hosts, and check the node's link."
    if failed_drives(stats):
        return "A node has taken a drive out: mend it or make room on it, then restart that node."
    if stats.get("directory", {}).get("is_at_limit"):
        return "The metadata service evicts to stay within its own memory: raise its memory_limit, or use larger pages."
    lately = stats["lately"] if stats["lately"]["lookup_pages"] >= _ENOUGH_PAGES else stats
    asked = lately["lookup_pages"]
    if asked >= _ENOUGH_PAGES:
        reason = max(_BY_REASON, key=lambda reason: lately["misses"].get(reason, 0))
        if lately["misses"][reason] >= _NOTABLE_SHARE * asked:
            cause = _SLOW_DISKS if reason == "unreachable" and stats.get("disk") else _BY_REASON[reason]
            return f"{percent(lately['misses'][reason], asked)} of the pages asked for {cause}"
        for event in reversed(stats["events"]):
            differs = event["differs"] if event["kind"] == "namespace_new" else {}
            is_sibling = differs and differs.keys().isdisjoint({"label", VERSION_TRAIT})
            is_sibling = is_sibling and not differs.keys() >= ENGINES.keys()
            if is_sibling and lately["misses"]["never_written"] >= asked / 2:
                return f"Engines serving {plain(event['label'])} do not share pages: {differences(differs)}."
        # The curves assume a disk that takes every page, so they would put the blame on memory.
        if (disk := stats.get("disk")) and disk["skipped_bytes"] > _NOTABLE_SHARE * (
            offered := disk["skipped_bytes"] + disk["admitted_bytes"]
        ):
            skipped = percent(disk["skipped_bytes"], offered)
            return f"The disks skipped {skipped} of what was put: raise disk_write_limit, or use faster or more drives."
        rates = {point["memory_factor"]: point["hit_rate"] for point in stats["curve"]}
        for factor, words in {2: "Twice", 4: "Four times"}.items():
            if rates and stats["evicted_pages"] and rates[factor] - rates[1] >= _NOTABLE_GAIN:
                return f"{words} the memory would raise the hit rate from {rates[1]:.0%} to about {rates[factor]:.0%}."
        points = [] if disk or not stats["evicted_pages"] else stats.get("disk_curve", [])
        for point in points:
            if point["hit_rate"] - points[0]["hit_rate"] >= _NOTABLE_GAIN:
                size = format_size(point["disk_bytes"])
                return f"{size} of disk would raise the hit rate to about {point['hit_rate']:.0%}: see disk_dir."
        if stats["ranks"] and lately["found_not_fetched_pages"] >= max(lately["hit_pages"] / 2, _ENOUGH_PAGES):
            return f"Most pages found were not fetched: {_remedies(stats, _TO_FETCH)}."
        if not stats["written_pages"] and not stats["pages"] and not stats["hit_pages"]:
            return f"Engines ask and write nothing: {_remedies(stats, _TO_WRITE)}."
    if stats["world_size"] and 0 < stats["ranks"] < stats["world_size"]:
        return f"Only {stats['ranks']} of the {stats['world_size']} ranks expected have come: see the others' logs."
    if stats["written_pages"] >= 10 * _ENOUGH_PAGES and stats["never_asked_pages"] >= 0.95 * stats["written_pages"]:
        return "Almost nothing written has been asked for: prompts do not repeat, or the engines' caches serve them."
    return None


def _remedies(stats: dict[str, Any], by_engine: dict[str, str]) -> str:
    """Those for the engines that use the cluster, or for all if it cannot tell."""
    in_use = [name for name in by_engine if any(name in namespace["traits"] for namespace in stats["namespaces"])]
    return "; or ".join(by_engine[name] for name in in_use or by_engine)
