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
    """Returns None for a missing file, and for `max`."""
    text = read_text(path).strip()
    return int(text) if text.isdigit() else None


def read_counters(path: Path) -> dict[str, int]:
    """Reads lines such as `Node 0 MemFree: 12 kB` or `active_file 4096`, with sizes in bytes."""
    lines = re.findall(r"(\S+?):?[ \t]+(\d+)( kB)?$", read_text(path), re.MULTILINE)
    return {name: int(number) * (1024 if unit else 1) for name, number, unit in lines}


def read_status(process: Path) -> dict[str, str]:
    """The fields of a process's status file, given its folder in /proc."""
    return dict(re.findall(r"^(\w+):[ \t]*(.*)$", read_text(process / "status"), re.MULTILINE))


def parse_ids(text: str) -> frozenset[int]:
    """Parses a list of CPUs or NUMA nodes, such as `0-3,8`."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", text)
    return frozenset(id_ for first, last in ranges for id_ in range(int(first), int(last or first) + 1))
