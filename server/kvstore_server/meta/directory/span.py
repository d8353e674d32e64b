"""A span: consecutive pages of one chain that were last used together. It is a node of a namespace's radix tree."""

from bisect import bisect_left
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from kvstore_proto.pages.digests import DIGEST_BYTES, NO_DIGEST, slice_digests
from kvstore_proto.pages.holders import presence
from kvstore_server.meta.directory.column import Column

if TYPE_CHECKING:
    from kvstore_server.meta.directory.tree import Tree

# Bounds the cost of finding a page in a span, and of a split or a merge.
MAX_SPAN_PAGES = 256
# The most that each takes of the service's memory, with its share of the indexes, the policy's order and the ghosts.
SPAN_MEMORY_BYTES, COLUMN_MEMORY_BYTES, PAGE_MEMORY_BYTES, PART_MEMORY_BYTES = 1400, 300, 170, 8
_REPLICAS = attrgetter("replicas")


class Span:
    """Children hang off the last page. A page may have lost all its parts and still stand here, as a hole."""

    __slots__ = (
        "asked",
        "children",
        "cohort",
        "columns",
        "counted_pages",
        "digests",
        "holds",
        "memory_bytes",
        "node_numbers",
        "pages",
        "parent",
        "parent_digest",
        "queued",
        "renewed_at",
        "touched_at",
        "tree",
        "written_at",
    )

    def __init__(self, tree: "Tree", digests: bytes, now: float) -> None:
        self.tree = tree
        self.digests = digests  # empty once the span is gone
        self.pages = len(digests) // DIGEST_BYTES
        self.columns: dict[int, Column] = {}  # by the tree's number for the part
        self.node_numbers: tuple[int, ...] = ()  # every holder, and maybe some former ones
        self.parent: Span | None = None
        self.parent_digest = NO_DIGEST  # known even while the parent is not stored
        self.children: dict[Span, None] | None = None
        self.written_at = self.touched_at = now
        self.renewed_at = now  # the last use that its holders know of
        self.holds = 0  # writes under way that hang from its last page, which cannot be evicted meanwhile
        self.memory_bytes = self.counted_pages = 0  # as the directory last counted it, and its stored pages
        self.asked = False  # a lookup has found it
        # These two are the policy's. A split shares `cohort`, and only spans with the same `cohort` are merged.
        self.cohort: Any = None
        self.queued: Any = None

    @property
    def is_leaf(self) -> bool:
        return bool(self.digests) and not self.children

    @property
    def size_bytes(self) -> int:
        """On all holders together."""
        return self.tail_bytes(self.pages)

    @property
    def single_bytes(self) -> int:
        """Those of one copy."""
        return sum(sum(column.sizes) for column in self.columns.values())

    @property
    def layers(self) -> int:
        return sum(map(len, map(_REPLICAS, self.columns.values())), len(self.columns))

    def holder_numbers(self) -> set[int]:
        runs = (run for column in self.columns.values() for run in column.runs(0, self.pages))
        return {number for numbers, _, _ in runs for number in numbers}

    def stored_pages(self) -> int:
        """How many pages have a part."""
        return self.stored_flags().count(1)

    def pages_through_last_stored(self) -> int:
        return self.stored_flags().rfind(1) + 1

    def pages_before_tail_on(self, numbers: set[int]) -> int:
        """How many pages come before the last run of those that have a part on one of these nodes."""
        return self._flags_on(numbers).rfind(0) + 1

    def pages_through_last_on(self, numbers: set[int]) -> int:
        return self._flags_on(numbers).rfind(1) + 1

    def bytes_on(self, numbers: set[int]) -> int:
        return sum(
            len(numbers.intersection(holders)) * sum(column.sizes[start:stop])
            for column in self.columns.values()
            for holders, start, stop in column.runs(0, self.pages)
        )

    def _flags_on(self, numbers: set[int]) -> bytearray:
        flags = bytearray(self.pages)
        for column in self.columns.values():
            for holders, start, stop in column.runs(0, self.pages):
                if not numbers.isdisjoint(holders):
                    flags[start:stop] = b"\1" * (stop - start)
        return flags

    def stored_flags(self) -> bytes:
        """One byte a page: 1 if it has a part."""
        held = 0
        for column in self.columns.values():
            present = presence(column.holders)
            if 0 not in present:
                return present
            held |= int.from_bytes(present, "little")
        return held.to_bytes(self.pages, "little")

    def tail_bytes(self, pages: int) -> int:
        """Those of that many last pages, on all holders together."""
        size_bytes, stop = 0, self.pages
        for column in self.columns.values():
            size_bytes += column.held_bytes(stop - pages, stop)
        return size_bytes

    def pages_to_keep(self, free_bytes: int) -> int:
        """The most leading pages that can stay if this many bytes must go."""
        if free_bytes >= self.tail_bytes(self.pages):
            return 0
        return self.pages - bisect_left(range(self.pages), free_bytes, key=self.tail_bytes)

    def narrow(self, start: int, stop: int) -> None:
        self.digests, self.pages = slice_digests(self.digests, start, stop), stop - start
        whole, self.columns = self.columns, {}
        for part, column in whole.items():
            if (kept := column.cut(start, stop)).holders.strip(b"\0"):
                self.columns[part] = kept

    def copy_of_head(self, pages: int) -> "Span":
        head = Span(self.tree, self.digests, self.written_at)
        head.columns, head.node_numbers = self.columns, self.node_numbers
        head.touched_at, head.asked, head.cohort = self.touched_at, self.asked, self.cohort
        head.renewed_at = self.renewed_at
        head.narrow(0, pages)
        return head

    def prepend(self, head: "Span") -> None:
        self.columns = {
            part: (head.columns.get(part) or Column.empty(head.pages)).joined(
                self.columns.get(part) or Column.empty(self.pages)
            )
            for part in {*head.columns, *self.columns}
        }
        self.digests, self.pages = head.digests + self.digests, head.pages + self.pages
        self.written_at = min(self.written_at, head.written_at)
        self.renewed_at = min(self.renewed_at, head.renewed_at)


def estimate_memory(pages: int, columns: int) -> int:
    """What a chain of this shape takes."""
    in_spans = -(-pages // MAX_SPAN_PAGES) * (SPAN_MEMORY_BYTES + columns * COLUMN_MEMORY_BYTES)
    return in_spans + pages * (PAGE_MEMORY_BYTES + columns * PART_MEMORY_BYTES)
