"""A report is a list of sections, each of sentences and tables, which can be set to any width."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from kvstore_cli.common.text import plain, table, wrapped

MAX_ROWS = 16

Stats = dict[str, Any]


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


class Line(NamedTuple):
    head: str
    text: str


Section = list[Table | Line | str]


def model_name(model: Stats) -> str:
    return "(other models)" if model["label"] is None else plain(model["label"])


def as_lines(section: Section, width: int | None, most_rows: int | None = None) -> list[str]:
    lines = []
    for item in section:
        if isinstance(item, Table):
            shown = item.rows[:most_rows]
            lines += table(item.header, shown, width)
            if more := len(item.rows) - len(shown):
                lines.append(f"and {more:,} more, which kvstore top and --json list")
        else:
            lines += wrapped(*(item if isinstance(item, Line) else Line("", item)), width)
    return lines
