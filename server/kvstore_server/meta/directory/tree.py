"""One namespace's pages in one epoch, as a radix tree of spans with an index by digest.

Reports come in any order, so a span whose parent is not stored waits as an orphan, and is adopted when it is.
"""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto import native
from kvstore_proto.errors import RefusedError
from kvstore_proto.limits import MAX_NAMESPACE_PARTS
from kvstore_proto.pages.digests import DIGEST_BYTES, NO_DIGEST, find_digests, slice_digests, split_digests
from kvstore_proto.pages.holders import HOLDER_BYTES, NOBODY, held_by, without
from kvstore_proto.pages.names import Namespace, Part
from kvstore_server.meta.directory.span import Span

_FEW_SPANS = 256

# Picks the node to read from, given the numbers of a part's several holders.
Choice = Callable[[tuple[int, ...]], int]
# (span, offset, start, pages): that many pages asked, from `start`, stand in the span from the offset, or in none.
Match = tuple[Span | None, int, int, int]


class Tree:
    def __init__(self, namespace: Namespace, epoch: int) -> None:
        self.namespace = namespace
        self.epoch = epoch
        self.last_wanted: tuple[list[int], list[int]] | None = None  # the parts and sparse parts of the last lookup
        self.spans: OrderedDict[Span, None] = OrderedDict()
        self.pages = self.used_bytes = 0  # kept by the directory
        self.has_evicted = self.is_cleared = False
        self.disk: Tree | None = None  # the namespace's pages on disk, once there have been any
        self.parts: list[Part] = []  # a part's number is its place here
        self.part_numbers: dict[bytes, int] = {}
        self._has_had_many_spans = False
        self._groups: dict[tuple[str, int], list[int]] = {}
        self._index: native.Index[Span] = native.Index()
        self._orphans: dict[bytes, dict[Span, None]] = {}
        self.span_of, self.matches = self._index.get, self._index.matches

    @property
    def tiers(self) -> "list[Tree]":
        return [self, self.disk] if self.disk else [self]

    @property
    def has_pages(self) -> bool:
        return any(tier.spans for tier in self.tiers)

    def make_disk(self) -> "Tree":
        if self.disk is None:
            disk = self.disk = Tree(self.namespace, self.epoch)
            disk.parts, disk.part_numbers, disk._groups = self.parts, self.part_numbers, self._groups
        return self.disk

    def part_number(self, encoded: bytes) -> int:
        number = self.part_numbers.get(encoded)
        if number is None:
            if len(self.parts) >= MAX_NAMESPACE_PARTS:
                raise RefusedError(f"a namespace has {MAX_NAMESPACE_PARTS} kinds of part, which is the most")
            part = Part.decode(encoded)
            number = self.part_numbers[encoded] = len(self.parts)
            self.parts.append(part)
            self._groups.setdefault((part.group, part.shards), []).append(number)
        return number

    def siblings(self, part: int) -> list[int]:
        """The parts of this one's group, itself included."""
        name = self.parts[part]
        return self._groups[name.group, name.shards] if name.shards > 1 else [part]

    def parts_message(self, part: int, digests: bytes) -> pb.Parts:
        return pb.Parts(
            namespace=self.namespace.encoded, epoch=self.epoch, part=self.parts[part].encoded, digests=digests
        )

    def holders_of_page(self, digest: bytes, unavailable: Collection[int] = ()) -> dict[int, int]:
        """A node's number for each part that the page has on either tier. It is an available node if there is one."""
        holders: dict[int, tuple[int, ...]] = {}
        for tier in self.tiers:
            if span := tier.span_of(digest):
                at = find_digests(span.digests, digest)
                for part, column in span.columns.items():
                    holders[part] = holders.get(part, ()) + column.runs(at, at + 1)[0][0]
        return {part: min(numbers, key=unavailable.__contains__) for part, numbers in holders.items() if numbers}

    def lacking(self, digests: bytes) -> bytes:
        """Those of the pages that have no part in this tier."""
        found = []
        for span, offset, start, pages in self.matches(digests):
            some = slice_digests(digests, start, start + pages)
            if span is None:
                found.append(some)
            elif 0 in (flags := span.stored_flags()[offset : offset + pages]):
                found += [digest for digest, is_stored in zip(split_digests(some), flags) if not is_stored]
        return b"".join(found)

    def is_on_disk(self, digest: bytes) -> bool:
        return self.disk is not None and not self.disk.lacking(digest)

    def each_match(self, digests: bytes) -> Iterator[Match]:
        """As `matches`, but each is worked out when it is reached, so the tree may change."""
        start = 0
        while found := self.matches(digests, start, 1):
            yield found[0]
            start += found[0][-1]

    def add(self, digests: bytes, now: float) -> Span:
        """A span for the first pages, up to one that is in a span already. It has no parent until `link`."""
        span = Span(self, digests, now)
        if (pages := self._index.add(digests, span)) < span.pages:
            span.narrow(0, pages)
        self.spans[span] = None
        return span

    def orphans_of(self, span: Span) -> Iterator[tuple[bytes, list[Span]]]:
        """The span's pages that orphans name as their parent, each with those orphans, which the caller must link."""
        if self._orphans and not self._orphans.keys().isdisjoint(pages := split_digests(span.digests)):
            for page in pages:
                while page in self._orphans:  # Linking may split an orphan, and its head then waits in its place.
                    yield page, list(self._orphans[page])

    def orphan_of(self, digest: bytes) -> Span | None:
        """One of the spans that wait for this page."""
        return next(reversed(self._orphans.get(digest, {})), None)

    def link(self, span: Span, parent_digest: bytes, parent: Span | None) -> None:
        """`parent` ends with that digest, or is None while that page is in no span."""
        self._unlink(span)
        # Keys are any strings, so two puts can each name the other as its prefix.
        if parent is span or (parent and span.children and span in lineage(parent)):
            return
        span.parent, span.parent_digest = parent, parent_digest
        if parent:
            if parent.children is None:
                parent.children = {}
            parent.children[span] = None
        elif parent_digest != NO_DIGEST:
            self._orphans.setdefault(parent_digest, {})[span] = None

    def split(self, span: Span, pages: int) -> Span:
        """Returns a new span of the first pages. `span` stays the tail, so a leaf stays a leaf."""
        head = span.copy_of_head(pages)
        self.spans[head] = None
        self._index.move(head.digests, head)
        span.narrow(pages, span.pages)
        self.link(head, span.parent_digest, span.parent)
        self._unlink(span)
        span.parent, span.parent_digest, head.children = head, head.digests[-DIGEST_BYTES:], {span: None}
        return head

    def merge(self, head: Span, span: Span) -> None:
        """`span`, the only child of `head`, takes its pages and its place."""
        self._index.move(head.digests, span)
        span.prepend(head)
        span.parent, span.parent_digest, head.children = head.parent, head.parent_digest, None
        if family := self._family(head):
            family[span] = None
        self._leave(head)

    def truncate(self, leaf: Span, pages: int) -> None:
        self._index.remove(leaf.digests[pages * DIGEST_BYTES :])
        if pages:
            leaf.narrow(0, pages)
        else:
            self._leave(leaf)

    def compact(self) -> None:
        """A dict keeps its size as keys leave, so a tree that has all but emptied gets a new one."""
        had_many, self._has_had_many_spans = self._has_had_many_spans, len(self.spans) >= _FEW_SPANS
        if had_many and not self._has_had_many_spans:
            self.spans = OrderedDict(self.spans)

    def _leave(self, span: Span) -> None:
        self._unlink(span)
        del self.spans[span]
        span.digests, span.pages, span.columns = b"", 0, {}

    def _family(self, span: Span) -> dict[Span, None] | None:
        return span.parent.children if span.parent else self._orphans.get(span.parent_digest)

    def _unlink(self, span: Span) -> None:
        if family := self._family(span):
            del family[span]
            if not family and span.parent:
                span.parent.children = None
            elif not family:
                del self._orphans[span.parent_digest]
        span.parent, span.parent_digest = None, NO_DIGEST


def lineage(span: Span | None) -> Iterator[Span]:
    """The span, then its ancestors."""
    while span:
        yield span
        span = span.parent


class Holders(dict[int, bytes]):
    """Which available node holds each of some pages, by part. A part is worked out when it is first asked for.

    Ask before the tree changes. `make_choice` is called only if some part has several holders, which is rare.
    """

    disk: "Holders | None" = None

    def __init__(
        self, tree: Tree, digests: bytes, unavailable: set[int], make_choice: Callable[[], Choice] | None = None
    ) -> None:
        self.tree = tree
        self.digests = digests
        self.pages = len(digests) // DIGEST_BYTES
        self.matches = tree.matches(digests)
        self._unavailable = unavailable
        self._make_choice = make_choice

    def disk_pages(self, pages: int) -> int:
        """How many of the first pages need a disk for a part that has been asked for."""
        return 0

    @cached_property
    def _choose(self) -> Choice:
        return self._make_choice() if self._make_choice else partial(min, key=self._unavailable.__contains__)

    def __missing__(self, part: int) -> bytes:
        pieces = []
        for span, offset, _, pages in self.matches:
            if span is None or (column := span.columns.get(part)) is None:
                pieces.append(bytes(pages * HOLDER_BYTES))
            elif column.replicas:
                for numbers, start, stop in column.runs(offset, offset + pages):
                    pieces.append(held_by(self._choose(numbers) if numbers else NOBODY, stop - start))
            else:
                pieces.append(column.holders[offset * HOLDER_BYTES : (offset + pages) * HOLDER_BYTES])
        holders = self[part] = without(b"".join(pieces), self._unavailable)
        return holders
