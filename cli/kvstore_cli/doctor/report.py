"""What each part of `kvstore doctor` returns."""

from typing import Any, Literal, NamedTuple


class Problem(NamedTuple):
    severity: Literal["error", "warning"]  # An error stops something from working.
    message: str  # It ends with the fix.


class Report(NamedTuple):
    json: dict[str, Any] | None
    lines: list[str]
    problems: list[Problem]
