"""For each model: is it working, what has it saved, and how much space does it use?"""

from collections import Counter

from kvstore_cli.common.text import bar, counted, duration, percent, some_of
from kvstore_cli.stats.sections import Section, Stats, Table, model_name
from kvstore_proto.settings.sizes import format_size

_BAR_CELLS = 20
_WORDS = {"forgotten": "new, or forgotten"}  # After a restart, the service cannot tell the two apart.


def shown_models(stats: Stats) -> list[Stats]:
    """The busiest first. One that is empty and was not asked for is left out."""
    models = [model for model in stats["models"] if model["asked"] or model["used_bytes"] or model["disk_bytes"]]
    return sorted(models, key=lambda model: (-model["asked_pages"], -model["used_bytes"]))


def headline(stats: Stats, with_before: bool) -> Section:
    period, models = stats["period"], shown_models(stats)
    if not any(model["asked"] for model in models):
        return [f"Nothing was asked for in the last {duration(period['length_s'])}.", *_lacks(period, with_before)]
    before = ["Before"] if with_before and period["before_s"] else []
    gpu = ["GPU time"] if any(model["saved_gpu_s"] is not None for model in models) else []
    rows = [
        [
            model_name(model),
            _rate(model),
            *(_rate(model["before"]) for _ in before),
            f"{model['asked']:,} {model['unit']}",
            "-" if model["saved_tokens"] is None else f"{model['saved_tokens']:,}",
            *("-" if model["saved_gpu_s"] is None else _gpu_time(model["saved_gpu_s"]) for _ in gpu),
        ]
        for model in models
    ]
    title = f"In the last {duration(period['length_s'])}"
    section: Section = [Table([title, "Hit rate", *before, "Asked for", "Tokens saved", *gpu], rows)]
    if before:
        lacks = f", of which it lacks {duration(max(period['before_lacks_s'], 1))}" if period["before_lacks_s"] else ""
        section.append(f'"Before" is the {duration(period["before_s"])} before that{lacks}.')
    if unmatched := stats["unmatched_speeds"]:
        section.append(f"--prefill-speed names {some_of(unmatched)}, which is no model here.")
    return [*section, *_lacks(period, with_before)]


def breakdown(model: Stats) -> Section:
    """Its rows add up to all that was asked for."""
    parts = {"fetched: the hit rate": model["fetched"], "found, and not fetched": model["found_not_fetched"]}
    parts |= {
        f"missed: {_WORDS.get(why, why.replace('_', ' '))}": count
        for why, count in Counter[str](model["misses"]).most_common()
    }
    rows = [
        [f"  {name}", f"{count:,}", percent(count, model["asked"]), bar(count / model["asked"], _BAR_CELLS)]
        for number, (name, count) in enumerate(parts.items())
        if model["asked"] and (count or number == 0)
    ]
    section: Section = [Table([f"What {model_name(model)} asked for", model["unit"].title(), "Share", ""], rows)]
    if model["found_on_disk"]:
        section.append(f"  Of those found, {model['found_on_disk']:,} were only on disk.")
    return section


def space(stats: Stats) -> Section:
    models = sorted(shown_models(stats), key=lambda model: -model["used_bytes"])
    disk = ["Disk"] if stats.get("disk") else []
    quota = ["Quota", "Of quota"] if any(model["quota_bytes"] is not None for model in models) else []
    used_bytes = {namespace["id"]: namespace["used_bytes"] for namespace in stats["namespaces"]}
    rows = [
        [
            model_name(model),
            format_size(model["used_bytes"]),
            percent(model["used_bytes"], stats["capacity_bytes"]),
            *(format_size(model["disk_bytes"]) for _ in disk),
            *_against_quota(model["quota_bytes"], [used_bytes[each] for each in model["namespace_ids"]])[: len(quota)],
        ]
        for model in models
    ]
    return [Table(["Space used by", "Memory", "Of all", *disk, *quota], rows)]


def _against_quota(quota_bytes: int | None, used_bytes: list[int]) -> list[str]:
    """A quota holds for each of the model's namespaces, so it is set against the fullest."""
    if quota_bytes is None:
        return ["none", "-"]
    namespaces = sum(map(bool, used_bytes))
    times = f"{namespaces} x " if namespaces > 1 else ""
    return [times + format_size(quota_bytes), percent(max(used_bytes, default=0), quota_bytes)]


def _lacks(period: Stats, was_asked_for: bool) -> list[str]:
    sentences = []
    if gaps := period["gaps"]:
        longest = max(gaps, key=lambda gap: gap["length_s"])
        when = f"in {counted(len(gaps), 'gap')}, the longest ending" if len(gaps) > 1 else "ending"
        length = duration(max(sum(gap["length_s"] for gap in gaps), 1))
        sentences.append(
            f"This lacks {length}, {when} {duration(longest['ago_s'])} ago, when this service was down or another led."
        )
    if period["asked_s"] > period["length_s"] >= period["kept_s"]:
        sentences.append(f"The service keeps only {duration(period['kept_s'])}.")
    elif was_asked_for and period["length_s"] < period["asked_s"] - 1:
        sentences.append("This service has no record of the time before, when it was not running or another led.")
    return sentences


def _rate(requests: Stats) -> str:
    return percent(requests["fetched"], requests["asked"])


def _gpu_time(seconds: float) -> str:
    """Hours are what GPUs are paid for by."""
    return f"{seconds / 3600:,.1f} h" if seconds >= 3600 else f"{seconds:,.1f} s"
