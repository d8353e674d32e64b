"""The text formats of /proc and /sys. A missing file reads as empty: kernels and sandboxes differ in what they show."""

import re
from pathlib import Path


def read_text(path: Path, limit: int = -1) -> str:
    try:
        with path.open(errors="replace") as file:
            return file.read(limit)
    except OSError:
        return ""


def read_number(path: Path) -> int | None:
    """None for `max` too."""
    text = read_text(path).strip()
    return int(text) if text.isdigit() else None


def read_counters(path: Path) -> dict[str, int]:
    """Lines such as `Node 0 MemFree: 12 kB` or `active_file 4096`, with sizes in bytes."""
    lines = re.findall(r"(\S+?):?[ \t]+(\d+)( kB)?$", read_text(path), re.MULTILINE)
    return {name: int(number) * (1024 if unit else 1) for name, number, unit in lines}


def parse_ids(text: str) -> frozenset[int]:
    """A list of CPUs or NUMA nodes, such as `0-3,8`."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", text)
    return frozenset(id_ for first, last in ranges for id_ in range(int(first), int(last or first) + 1))
