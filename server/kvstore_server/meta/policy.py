"""What an eviction policy is told, and what it is asked."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from kvstore_server.meta.span import Span
from kvstore_server.meta.tree import Tree


class Visit(NamedTuple):
    """A lookup, after its reply."""

    tree: Tree
    digests: bytes  # every page asked
    hit_pages: int  # how many of the leading ones were usable
    request_id: str  # ranks and retries of one request share it; empty if there are none
    ancestor: bytes  # some page before the first, or empty


class Policy(Protocol):
    """Orders the leaves. Only leaves are evicted, from their tail, so no page is cut off from its head.

    A `path` is spans from head to tail, ancestors included; `touched_at` is brought up to date after the call.
    A policy keeps what it likes in `span.run` and `span.queued`. A span with no digests is gone.
    """

    def asked(self, visit: Visit, path: Sequence[Span], now: float) -> None:
        """The path ends with the last page that was hit. It is empty for a miss with no stored ancestor."""

    def used(self, path: Sequence[Span], now: float) -> None:
        """These pages are about to be read without a lookup, written again, or written after."""

    def written(self, path: Sequence[Span], now: float) -> None:
        """The last span of the path is new, and has its first part."""

    def recovered(self, span: Span, now: float) -> None:
        """A node's full report brought this span. Its parent may come later."""

    def exposed(self, leaf: Span) -> None:
        """Its last child is gone, or it is new and has none."""

    def victim(self, now: float) -> Span | None:
        """The leaf to evict from next. It stays a candidate until it is gone. None only if there are no leaves."""

    def worth(self, span: Span, now: float) -> tuple[float, ...]:
        """Orders any spans, lowest to go first. Used when the room must come from one node or namespace."""

    def tend(self, capacity_bytes: int, used_bytes: int, now: float) -> None:
        """A bounded step of upkeep, off every reply's path."""
