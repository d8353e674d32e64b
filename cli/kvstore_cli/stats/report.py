"""Asks the service for its stats, and adds what only the command knows: the GPU time saved, and the advice."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from kvstore_cli.common import admin
from kvstore_cli.stats.advice import advise
from kvstore_cli.stats.older import fill_in
from kvstore_proto.errors import SettingsError
from kvstore_proto.settings import Settings

Speeds = Mapping[str | None, float]  # in tokens a second, by label; None stands for every other model


def ask(settings: Settings, since_s: float | None, speeds: Speeds) -> dict[str, Any]:
    return completed(admin.inspect(settings, "stats", since_s=since_s), speeds)


def completed(stats: dict[str, Any], speeds: Speeds) -> dict[str, Any]:
    if "models" not in stats:
        fill_in(stats)
    for model in stats["models"]:
        speed, tokens = speeds.get(model["label"], speeds.get(None)), model["saved_tokens"]
        model["saved_gpu_s"] = None if speed is None or tokens is None else tokens / speed
    labels = {model["label"] for model in stats["models"]}
    advice = advise(stats)
    return stats | {
        "unmatched_speeds": [label for label in speeds if label is not None and label not in labels],
        "advice": advice[0] if advice else None,
        "all_advice": advice,
    }


def parse_speeds(flags: Sequence[str]) -> Speeds:
    speeds: dict[str | None, float] = {}
    for flag in flags:
        label, has_label, number = flag.rpartition("=")
        try:
            speed = float(number)
        except ValueError:
            speed = math.nan
        if not 1e-3 <= speed < math.inf:
            raise SettingsError(
                f"--prefill-speed {flag!r} is not a speed: give the tokens that one GPU prefills in a second, as 8000"
                " or as my-model=8000"
            )
        speeds[label if has_label else None] = speed
    return speeds
