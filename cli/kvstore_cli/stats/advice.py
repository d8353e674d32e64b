"""What to do now. It goes by the cluster's present state and its last few minutes, whatever period is shown."""

import difflib
from collections.abc import Iterator
from itertools import combinations

from kvstore_cli.common.complaints import complaints, failed_drives
from kvstore_cli.common.namespaces import users
from kvstore_cli.common.text import ENGINES, differences, duration, percent, plain, some_of
from kvstore_cli.stats import outlook
from kvstore_cli.stats.sections import Stats, model_name
from kvstore_proto.pages.names import VERSION_TRAIT, Namespace
from kvstore_proto.settings.sizes import format_size

_ENOUGH_PAGES = 100
_NOTABLE_SHARE = 0.1
_NOTABLE_GAIN = 0.05
_LOST_LATELY_S = 300.0
_MOST_COMPARED = 16  # namespaces of one model
_BY_REASON = {
    "unreachable": "was on a node, or behind a service, that did not answer in time: run kvstore doctor on the"
    " engines' hosts.",
    "cleared": "had been cleared: kvstore stats --since 1d shows by whom.",
    "incomplete": "lacked one rank's or one pool's part: look for failed puts by engine.",
    "expired": "had expired: raise page_ttl_s, if you may keep pages for longer.",
    "corrupt": "failed its checksum: check the memory, the drives and the network of the nodes.",
}
_TO_FETCH = {
    "sglang": "lower prefetch_threshold, give SGLang a larger host pool, or use --hicache-storage-prefetch-policy"
    " wait_complete",
    "vllm": "give vLLM a larger cpu_bytes_to_use",
}
_TO_WRITE = {
    "sglang": "give SGLang --hicache-write-policy write_through",
    "vllm": "remove vLLM's access_mode, or start a server that writes",
}


def advise(stats: Stats) -> list[str]:
    """The most pressing comes first."""
    if not stats["nodes"] and not stats["silent_nodes"]:
        return ["No node is serving: start kvstore-node, or put dram_size in an engine's extra config."]
    faults = list(_faults(stats))
    busy = [model for model in stats["models"] if model["current"]["asked_pages"] >= _ENOUGH_PAGES]
    by_model = [sentence for model in busy for sentence in _of_model(stats, model, has_fault=bool(faults))]
    return [*faults, *by_model, *_of_room(stats, busy), *_of_settings(stats)]


def _faults(stats: Stats) -> Iterator[str]:
    if silent := [node["name"] for node in stats["silent_nodes"]]:
        yield f"Node {some_of(silent)} has stopped answering: check its host, and its link to the metadata service."
    if lost := [node for node in stats["lost_nodes"] if node["ago_s"] < _LOST_LATELY_S]:
        names, when = some_of([node["name"] for node in lost]), duration(lost[-1]["ago_s"])
        yield f"Node {names} was lost {when} ago, and is not back: read its log, and start it again."
    if said := complaints(stats):
        yield f"Run kvstore doctor on these engines' hosts, and check the link: {some_of(said, 3)}."
    if drives := failed_drives(stats):
        yield f"Mend the drive or make room on it, then restart its node: {some_of(drives, 3)}."


def _of_model(stats: Stats, model: Stats, has_fault: bool) -> Iterator[str]:
    current, name = model["current"], model_name(model)
    namespaces = [each for each in stats["namespaces"] if each["id"] in model["namespace_ids"]]
    asked, misses = current["asked"], current["misses"]
    causes = dict(_BY_REASON)
    if has_fault:
        del causes["unreachable"]
    if bare := [node["name"] for node in stats["nodes"] if not node.get("has_keeper")]:
        causes["node_lost"] = (
            f"was lost with a node: run {some_of(bare)} with a keeper, so that a restart loses nothing."
        )
    for reason, cause in causes.items():
        if misses.get(reason, 0) >= _NOTABLE_SHARE * asked:
            yield f"{percent(misses[reason], asked)} of what {name} has just asked for {cause}"
    unknown = misses["never_written"] + misses["forgotten"]
    if unknown >= asked / 2 and model["label"] is not None and (apart := _apart(stats, namespaces)):
        yield f"Engines serving {name} do not share pages: {apart}."
    # The newest requests have yet to be fetched and written, so these two must also have been true a moment ago.
    settled = model["settled"]
    if _passes_up(current) and _passes_up(settled) and (remedy := _remedy(namespaces, _TO_FETCH)):
        yield f"Most of what {name} found was not fetched: {remedy}."
    is_empty = not (model["pages"] or model["disk_bytes"] or current["written_pages"] or model["quota_bytes"] == 0)
    if is_empty and settled["asked"] and unknown == asked and (remedy := _remedy(namespaces, _TO_WRITE)):
        yield f"Engines serving {name} ask, and write nothing: {remedy}."
    over_quota = misses.get("over_quota", 0)
    if over_quota >= _NOTABLE_SHARE * asked and (namespace := outlook.bound_by_quota(stats, model)):
        if option := _first_notable(options := outlook.quota_options(stats, namespace)):
            yield _would_gain(option, "see namespace_quotas")
        elif not options and outlook.has_room(stats):
            yield (
                f"{percent(over_quota, asked)} of what {name} has just asked for was evicted for its quota, while"
                " memory is free: raise it in namespace_quotas."
            )


def _passes_up(requests: Stats) -> bool:
    return bool(requests["found_not_fetched"] > max(requests["fetched"], _NOTABLE_SHARE * requests["asked"]))


def _apart(stats: Stats, namespaces: list[Stats]) -> str | None:
    """What sets apart two namespaces that are both in use, unless they are meant to differ."""
    running = users(stats)
    in_use = [
        Namespace(each["label"], each["traits"])
        for each in sorted(namespaces, key=lambda each: -each["lately"]["lookup_pages"])
        # An engine of release 70896e6 does not name its namespace, so its traffic has to tell.
        if each["id"] in running or (None in running and _has_traffic(each["lately"]))
    ]
    for ours, theirs in combinations(in_use[:_MOST_COMPARED], 2):
        differs = ours.differences(theirs)
        if differs and VERSION_TRAIT not in differs and not differs.keys() >= ENGINES.keys():
            return differences(differs)
    return None


def _has_traffic(counts: Stats) -> bool:
    return bool(counts["lookup_pages"] or counts["written_pages"])


def _of_room(stats: Stats, busy: list[Stats]) -> Iterator[str]:
    """The curve looks far back, so it counts only while some model still misses evicted pages."""
    if outlook.is_at_limit(stats):
        yield "The metadata service evicts to stay within its own memory: raise its memory_limit, or use larger pages."
    elif not any(
        misses["evicted"] + misses["forgotten"] >= _NOTABLE_GAIN * model["current"]["asked"]
        for model in busy
        for misses in [model["current"]["misses"]]
    ):
        return
    elif skipped := outlook.skipped_share(stats):
        yield f"The disks skipped {skipped:.0%} of what was put: raise disk_write_limit, or use faster or more drives."
    elif option := _first_notable([option for option in outlook.memory_options(stats) if option.size_bytes]):
        yield _would_gain(option, "see dram_size")
    elif option := _first_notable(outlook.disk_options(stats)):
        yield _would_gain(option, "see disk_dir and disk_size")


def _of_settings(stats: Stats) -> Iterator[str]:
    labels = list({namespace["label"] for namespace in stats["namespaces"]})
    for label in stats["unmatched_quotas"][:3] if labels else ():
        near = difflib.get_close_matches(label, labels, n=1)
        hint = f"did you mean {plain(near[0])}?" if near else "correct namespace_quotas, unless it has yet to start."
        yield f"The quota for {plain(label)} matches no model: {hint}"
    if stats["world_size"] and 0 < stats["ranks"] < stats["world_size"]:
        yield f"Only {stats['ranks']} of the {stats['world_size']} ranks expected have come: see the others' logs."
    if why := stats["period"]["why_unsaved"]:
        yield f"These stats will not survive a restart, so check the service's state_dir: {plain(why)}."


def _first_notable(options: list[outlook.Option]) -> outlook.Option | None:
    return next((option for option in options if option.gain >= _NOTABLE_GAIN), None)


def _would_gain(option: outlook.Option, how: str) -> str:
    size = format_size(option.size_bytes or 0)
    what = f"{option.name} {size}" if option.name.endswith(" of") else f"{option.name} ({size})"
    return f"With {what}, the hit rate would be about {100 * option.gain:.0f} points higher: {how}."


def _remedy(namespaces: list[Stats], by_engine: dict[str, str]) -> str:
    """It is empty for programs other than the engines, which may mean to do as they do."""
    return "; or ".join(
        remedy for engine, remedy in by_engine.items() if any(engine in each["traits"] for each in namespaces)
    )
