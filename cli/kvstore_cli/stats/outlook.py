"""Would more memory, a disk or a larger quota help? Gains are given, so that no second hit rate is on the screen."""

from typing import NamedTuple

from kvstore_cli.common.text import percent, plain
from kvstore_cli.stats.sections import Section, Stats, Table
from kvstore_proto.settings.sizes import format_size

_MEMORY = {0.5: "half the memory", 2: "twice the memory", 4: "four times the memory", None: "unlimited memory"}
_FULL_SHARE = 0.9
_NOTABLE_SKIPPED_SHARE = 0.1
_DOUBTS = {
    "little_traffic": "too few pages have been asked for at this size",
    "resized": "the size has just changed",
    "too_soon": "too much of what is asked for was stored before this service began to watch",
    "quota_and_disk": "the estimate cannot allow for a quota that sends pages to disk",
    "not_followed": "the service follows only a few quotas at a time",
}


class Option(NamedTuple):
    name: str
    size_bytes: int | None
    gain: float  # in the share of pages found


def outlook(stats: Stats) -> Section:
    if not stats["nodes"] or not (stats["lookup_pages"] or stats["pages"]):
        return []
    options, sentences = memory_options(stats) + disk_options(stats), []
    if options and sum(bool(model["asked"]) for model in stats["models"]) > 1:
        sentences.append("The gains from memory and disks are for all models' pages together.")
    if options and (skipped := skipped_share(stats)):
        sentences.append(f"That assumes disks that take every page, and these skipped {skipped:.0%}.")
    if is_at_limit(stats):
        sentences.append("More memory on the nodes would not help: it is the service's own memory_limit that evicts.")
    elif has_room(stats):
        fullness = percent(stats["used_bytes"], stats["capacity_bytes"])
        sentences.append(f"More memory would not help now: it is only {fullness} full.")
    unknown = "a larger disk" if has_room(stats) else "more memory or disk"
    if (doubt := stats["curve_doubt"]) and not is_at_limit(stats) and (stats.get("disk") or not has_room(stats)):
        sentences.append(f"Whether {unknown} would help cannot be told: {_DOUBTS.get(doubt, doubt)}.")
    for model in stats["models"]:
        if model["misses"].get("over_quota") and (namespace := bound_by_quota(stats, model)):
            options += (its_options := quota_options(stats, namespace))
            sentences.append(_of_quota(stats, namespace, has_options=bool(its_options)))
    rows = [
        [name, format_size(size_bytes) if size_bytes else "", f"{round(100 * gain, 1) + 0:+.1f} points"]
        for name, size_bytes, gain in options
    ]
    return [Table(["With", "Size", "Hit rate"], rows), *sentences]


def _of_quota(stats: Stats, namespace: Stats, has_options: bool) -> str:
    quota = namespace["quota"]
    held = f"{plain(namespace['label'])} is held to its quota of {format_size(quota['size_bytes'])}."
    room = f"The memory has {format_size(stats['full_bytes'] - stats['used_bytes'])} free for a larger one."
    room = room if has_room(stats) else "A larger one would take memory from the other models."
    if doubt := quota["curve_doubt"]:
        return f"{held} {room} What it would gain cannot be told: {_DOUBTS.get(doubt, doubt)}."
    return f"{held} {room}" + (" Those gains are in its own hit rate." if has_options else "")


def memory_options(stats: Stats) -> list[Option]:
    rates = {point["memory_factor"]: point["hit_rate"] for point in stats["curve"]}
    return [
        Option(name, int(factor * stats["capacity_bytes"]) if factor else None, rates[factor] - rates[1])
        for factor, name in _MEMORY.items()
        if rates and not (has_room(stats) or is_at_limit(stats))
    ]


def disk_options(stats: Stats) -> list[Option]:
    points, disk = stats.get("disk_curve", []), stats.get("disk")
    if is_at_limit(stats) or (has_room(stats) and not disk):
        return []
    present_bytes = disk["capacity_bytes"] if disk else 0
    present = min(points, key=lambda point: abs(point["disk_bytes"] - present_bytes), default=None)
    return [
        Option("disks of" if point["disk_bytes"] else "no disk", point["disk_bytes"], gain)
        for point in points
        if present and point is not present
        for gain in [point["hit_rate"] - present["hit_rate"]]
    ]


def bound_by_quota(stats: Stats, model: Stats) -> Stats | None:
    """The busiest such namespace of the model."""
    bound = [
        each for each in stats["namespaces"] if each["label"] == model["label"] and (each["quota"] or {}).get("binds")
    ]
    return max(reversed(bound), key=lambda each: each["lately"]["lookup_pages"], default=None)


def quota_options(stats: Stats, namespace: Stats) -> list[Option]:
    """The larger ones that the memory could hold."""
    quota = namespace["quota"]
    rates = {point["size_bytes"]: point["hit_rate"] for point in quota["curve"]}
    return [
        Option(f"a quota for {plain(namespace['label'])} of", size_bytes, rate - rates[quota["size_bytes"]])
        for size_bytes, rate in rates.items()
        if quota["size_bytes"] < size_bytes <= stats["capacity_bytes"]
    ]


def skipped_share(stats: Stats) -> float:
    """Of what was offered to the disks. It is 0 unless it is enough to matter."""
    disk = stats.get("disk")
    share = disk["skipped_bytes"] / (disk["skipped_bytes"] + disk["admitted_bytes"] or 1) if disk else 0.0
    return share if share > _NOTABLE_SKIPPED_SHARE else 0.0


def has_room(stats: Stats) -> bool:
    return bool(stats["used_bytes"] < _FULL_SHARE * stats["full_bytes"])


def is_at_limit(stats: Stats) -> bool:
    return bool(stats.get("directory", {}).get("is_at_limit"))
