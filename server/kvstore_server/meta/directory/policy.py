"""What an eviction policy is told, and what it is asked."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.events import Cohort, Ranking


class Access(NamedTuple):
    digests: bytes  # every page that a lookup asked for
    hit_pages: int  # how many of the leading ones were usable


class Policy(Ranking, Protocol):
    """Orders the leaves. Only leaves are evicted, from their tail, so no page is cut off from its head.

    A `path` is spans from head to tail, the nearest ancestors included.
    Their `touched_at` is brought up to date after the call.
    A policy must give every span a `cohort`. Each call must do a bounded amount of work, its upkeep included.
    It is told no time, and must not draw random numbers, so that a replay gives the same result each time.
    """

    latest_cohort: Cohort  # what it gave to the pages of the last lookup or write

    def asked(self, access: Access, path: Sequence[Span]) -> None:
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
        """It can now be evicted. The policy must set `queued` to something other than None."""

    def withdrawn(self, span: Span) -> None:
        """It was exposed, and now has a child, or is held for a write, or is gone. `queued` must be None again."""

    def victim(self) -> Span | None:
        """The leaf to evict from next. It stays a candidate until it is withdrawn. None only if none is exposed."""

    def resize(self, capacity_pages: float) -> None:
        """The capacity is infinite while no page's size is known."""
