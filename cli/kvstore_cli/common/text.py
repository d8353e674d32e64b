"""Numbers, labels and tables as a terminal shows them."""

import re
import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence

from rich.cells import cell_len, set_cell_size

from kvstore_proto.errors import SettingsError

ENGINES = {"sglang": "SGLang", "vllm": "vLLM"}  # By the trait that holds the version.

_LEAST_NAME_CELLS = 12
_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_DURATION = re.compile(r"(\d+\.?\d*|\.\d+)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?)\s*")


def plain(label: object) -> str:
    """A user's text with its control characters spelt out, so that it cannot move the cursor or forge a line."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in str(label))


def namespace_name(label: str, short_id: str, version: str | None) -> str:
    return plain(f"{label} ({short_id})" if version is None else f"{label} version {version} ({short_id})")


def engine_of(traits: Mapping[str, str]) -> str | None:
    return next((f"{name} {traits[trait]}" for trait, name in ENGINES.items() if trait in traits), None)


def percent(part: float, whole: float) -> str:
    return f"{100 * part / whole:.1f}%" if whole else "-"


def some_of(names: Sequence[str], most: int = 5) -> str:
    return plain(", ".join(names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, size_s in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size_s:
            return f"{seconds / size_s:.0f} {unit}"
    return f"{seconds:.0f} s"


def parse_duration(text: str, flag: str) -> float:
    lowered = text.strip().lower()
    seconds = sum(float(number) * _UNITS_S[unit[0]] for number, unit in _DURATION.findall(lowered))
    if _DURATION.sub("", lowered) or not 0 < seconds < 1e12:
        raise SettingsError(f"{flag} {text!r} is not a length of time: write one with a unit, such as 90s, 15m or 1h")
    return seconds


def bar(share: float, width: int = 30) -> str:
    filled = round(min(max(share, 0), 1) * width)
    return "█" * filled + "·" * (width - filled)


def terminal_width() -> int | None:
    """None for a pipe or a file, where a line is better left whole."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def wrapped(head: str, text: str, width: int | None) -> list[str]:
    """The text goes on under itself, and not under its head."""
    if not (width and text):
        return [head + text]
    return [
        (" " * len(head) if number else head) + line
        for number, line in enumerate(textwrap.wrap(text, max(width - len(head), 1), break_on_hyphens=False))
    ]


def table(header: Sequence[str], rows: Sequence[Sequence[object]], width: int | None = None) -> list[str]:
    """Aligns the first column to the left and the rest to the right. A table with no rows has no lines.

    To fit a `width`, the first column's cells lose their middle, since names mostly differ at their ends.
    """
    cells = [[plain(cell) for cell in row] for row in [header, *rows]] if rows else []
    widths = [max(map(cell_len, column)) for column in zip(*cells)]
    if width and cells:
        widths[0] = min(widths[0], max(width - sum(widths[1:]) - 2 * len(widths[1:]), _LEAST_NAME_CELLS))
        cells = [[_shortened(row[0], widths[0]), *row[1:]] for row in cells]
    lines = []
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths)]
        lines.append("  ".join([row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]).rstrip())
    return lines


def _shortened(name: str, cells: int) -> str:
    if cell_len(name) <= cells:
        return name
    tail = set_cell_size(name[::-1], cells // 2)[::-1]
    return f"{set_cell_size(name, cells - cells // 2 - 1)}…{tail}"


def differences(differs: Mapping[str, Mapping[str, str | None]]) -> str:
    if differs.keys() >= ENGINES.keys():
        return "one is SGLang's and the other vLLM's"
    return ", ".join(
        plain(f"{name} is {values['this'] or 'unset'} here and {values['other'] or 'unset'} there")
        for name, values in differs.items()
    )


def in_tiers(pages: int, disk_pages: int) -> str:
    """A page may be in both, so the two are not added."""
    return counted(pages, "page") + (f" in memory and {disk_pages:,} on disk" if disk_pages else "")
