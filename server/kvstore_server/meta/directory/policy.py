"""What an eviction policy is told, and what it is asked."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.directory.tree import Tree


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

    latest_run: Any  # what it gave to the pages of the last lookup or write

    def asked(self, visit: Visit, path: Sequence[Span]) -> None:
        """Told once for each request. The path ends with the last page hit, or with an ancestor, or is empty."""

    def used(self, path: Sequence[Span]) -> None:
        """These pages are about to be read without a lookup, written again, or written after."""

    def written(self, path: Sequence[Span]) -> None:
        """The last span of the path is new, and has its first part."""

    def adopted(self, span: Span) -> None:
        """Its parent has just been written: the pieces of one put can arrive in any order."""

    def recovered(self, span: Span) -> None:
        """A node's full report brought this span. Its parent may come later."""

    def exposed(self, leaf: Span) -> None:
        """Its last child is gone, or it is new and has none."""

    def victim(self) -> Span | None:
        """The leaf to evict from next. It stays a candidate until it is gone. None only if there are no leaves."""

    def kind_of(self, run: Any) -> int:
        """Among runs of one kind, the one worth least is the oldest or the newest."""

    def worth(self, run: Any) -> tuple[float, ...]:
        """Orders any runs, lowest to go first. It starts with infinity while the run is too new to evict."""

    def tend(self, capacity_pages: float) -> None:
        """A bounded step of upkeep, off every reply's path. The capacity is infinite while no page's size is known."""
