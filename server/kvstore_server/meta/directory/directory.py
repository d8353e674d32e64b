"""Which node holds which part of which page. Every change to the trees, and to the sums over them, is made here."""

import math
from array import array
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.pages.digests import (
    DIGEST_BYTES,
    NO_DIGEST,
    count_digests,
    find_digests,
    shared_digests,
    slice_digests,
    split_digests,
)
from kvstore_proto.pages.holders import NOBODY, held_by, ranges, slice_holders
from kvstore_server.meta.directory.nodes import Node, Nodes
from kvstore_server.meta.directory.policy import Policy
from kvstore_server.meta.directory.span import MAX_SPAN_PAGES, Column, Span
from kvstore_server.meta.directory.tree import Match, Tree, lineage
from kvstore_server.meta.events import Reason

# Told of pages `start` to `stop` of a span just before they lose some or all of their parts.
OnLoss = Callable[[Span, int, int, Reason, float], None]


class Directory:
    def __init__(self, nodes: Nodes, policy: Policy, on_loss: OnLoss) -> None:
        self.nodes = nodes
        self.used_bytes = self.pages = 0
        self.newest: Span | None = None  # the span last written
        self._policy = policy
        self._on_loss = on_loss

    def add(self, node: Node, tree: Tree, parts: pb.Parts, is_recovered: bool, now: float) -> None:
        """Lists parts that a node reports. One that a live node holds already is dropped from this one."""
        part, digests, parents = tree.part_number(parts.part), parts.digests, parts.parents
        sizes = array("I", parts.sizes)
        for chain_start, chain_stop in _chains(digests, parents):
            for span, offset, start, pages in tree.matches(slice_digests(digests, chain_start, chain_stop)):
                start += chain_start
                is_new = span is None
                span = span or tree.add(slice_digests(digests, start, start + pages), now)
                if offset == 0 and span.parent_digest == NO_DIGEST:
                    self._link(span, slice_digests(parents, start, start + 1))
                self._hold(node, span, part, offset, sizes[start : start + pages])
                if is_new:
                    self._admit(span, is_recovered, now)

    def discard(self, node: Node, tree: Tree, part: int, digests: bytes, reason: Reason, now: float) -> None:
        """Unlists these parts if that node holds them."""
        for span, offset, _, pages in tree.matches(digests):
            if span:
                self._unlist_held(node, span, part, offset, offset + pages, reason, now)
                self._prune(span)

    def discard_group(self, tree: Tree, parts: Sequence[int], digests: bytes, reason: Reason, now: float) -> None:
        """Unlists these parts wherever they are, and has their nodes drop them."""
        for span, offset, _, pages in tree.matches(digests):
            if span:
                self._on_loss(span, offset, offset + pages, reason, now)
                self._unlist(span, [part for part in parts if part in span.columns], offset, offset + pages)
                self._prune(span)

    def cut_tail(self, leaf: Span, keep_pages: int, reason: Reason, now: float) -> None:
        """Removes a leaf's last pages with all their parts."""
        self._on_loss(leaf, keep_pages, leaf.pages, reason, now)
        # Nodes drop what was cleared by themselves, when they hear of the epoch.
        self._unlist(leaf, list(leaf.columns), keep_pages, leaf.pages, tell_nodes=reason is not Reason.CLEARED)
        if keep_pages:
            leaf.tree.truncate(leaf, keep_pages)
        self._prune(leaf)

    def forget_node(self, node: Node, now: float) -> Iterator[None]:
        """Unlists all that a lost node held, a span at each step."""
        while node.spans:
            span, _ = node.spans.popitem()
            span.node_numbers = tuple(number for number in span.node_numbers if number != node.number)
            for part in list(span.columns):
                self._unlist_held(node, span, part, 0, span.pages, Reason.NODE_LOST, now)
            self._prune(span)
            yield
        self.nodes.forget(node)

    def forget_tree(self, tree: Tree, now: float) -> Iterator[None]:
        """Empties a cleared tree, a span at each step."""
        while tree.spans:
            self.cut_tail(leaf_under(next(reversed(tree.spans))), 0, Reason.CLEARED, now)
            yield

    def path(self, matches: Sequence[Match], pages: int) -> list[Span]:
        """The spans of the first pages asked, with their ancestors, head first. The last is cut to end with them."""
        reached = [match for match in matches if match.span and match.start < pages]
        spans = [match.span for match in reached if match.span]
        if reached:
            _, offset, start, count = reached[-1]
            spans[-1] = self._ending_at(spans[-1], offset + min(count, pages - start))
        return with_ancestors(spans)

    def touch(self, path: Sequence[Span], now: float) -> None:
        """Notes the use, and joins spans that no longer differ, so that splits do not pile up."""
        for span in path:
            span.touched_at = now
            head = span.parent
            if (
                head
                and len(head.children or ()) == 1
                and (head.cohort, head.asked) == (span.cohort, span.asked)
                and head.pages + span.pages <= MAX_SPAN_PAGES
            ):
                for number in head.node_numbers:
                    self._associate(self.nodes.by_number[number], span)
                self._dissociate(head)
                span.tree.merge(head, span)

    def _admit(self, span: Span, is_recovered: bool, now: float) -> None:
        tree = span.tree
        if is_recovered:
            span.asked, span.written_at = True, -math.inf  # Its past is unknown, so no statistic counts it.
            self._policy.recovered(span)
        else:
            path = with_ancestors([span])
            self._policy.written(path)
            self.touch(path, now)
            self.newest = span
        for digest, orphans in tree.orphans_of(span):
            for orphan in orphans:
                self._link(orphan, digest)
                if orphan.parent and not is_recovered:
                    self._policy.adopted(orphan)
        if span.is_leaf:
            self._policy.exposed(span)

    def _link(self, span: Span, parent_digest: bytes) -> None:
        parent = span.tree.span_of(parent_digest)
        if parent and parent is not span:
            parent = self._ending_at(parent, find_digests(parent.digests, parent_digest) + 1)
        span.tree.link(span, parent_digest, parent)

    def _ending_at(self, span: Span, pages: int) -> Span:
        if pages == span.pages:
            return span
        head = span.tree.split(span, pages)
        for number in head.node_numbers:
            self.nodes.by_number[number].spans[head] = None
        return head

    def _hold(self, node: Node, span: Span, part: int, offset: int, sizes: "array[int]") -> None:
        column = span.columns.get(part) or Column.empty(span.pages)
        for number, start, stop in ranges(slice_holders(column.holders, offset, offset + len(sizes))):
            if number == node.number:
                continue
            if number in self.nodes.unavailable:
                self._unlist(span, [part], offset + start, offset + stop)
            elif number != NOBODY:
                self._queue_drop(node, span, part, offset + start, offset + stop)
                continue
            new = Column(held_by(node.number, stop - start), sizes[start:stop])
            stored_before = span.stored_pages()
            column = span.columns[part] = (span.columns.get(part) or column).replaced(offset + start, new)
            self._count_pages(span, stored_before)
            self._account(node, span.tree, stop - start, sum(new.sizes))
            self._associate(node, span)

    def _unlist_held(
        self, node: Node, span: Span, part: int, start: int, stop: int, reason: Reason, now: float
    ) -> None:
        column = span.columns.get(part)
        for number, first, last in ranges(slice_holders(column.holders, start, stop) if column else b""):
            if number == node.number:
                self._on_loss(span, start + first, start + last, reason, now)
                self._unlist(span, [part], start + first, start + last, tell_nodes=False)

    def _unlist(self, span: Span, parts: Sequence[int], start: int, stop: int, tell_nodes: bool = True) -> None:
        stored_before = span.stored_pages()
        for part in parts:
            column = span.columns[part]
            for number, first, last in ranges(slice_holders(column.holders, start, stop)):
                if number != NOBODY:
                    node = self.nodes.by_number[number]
                    self._account(node, span.tree, first - last, -sum(column.sizes[start + first : start + last]))
                    if tell_nodes:
                        self._queue_drop(node, span, part, start + first, start + last)
            span.columns[part] = column.replaced(start, Column.empty(stop - start))
        self._count_pages(span, stored_before)

    def _prune(self, span: Span) -> None:
        """Removes a leaf that has nothing left, then each ancestor that this leaves so.

        The leaf that remains ends with a stored page, or a later split could leave an empty one.
        """
        while span.is_leaf and not span.stored_pages():
            parent = span.parent
            self._dissociate(span)
            span.tree.truncate(span, 0)
            if parent is None:
                return
            span = parent
        if span.is_leaf:
            if (pages := span.pages_through_last_stored()) < span.pages:
                span.tree.truncate(span, pages)
            self._policy.exposed(span)

    def _count_pages(self, span: Span, stored_before: int) -> None:
        change = span.stored_pages() - stored_before
        span.tree.pages += change
        self.pages += change

    def _account(self, node: Node, tree: Tree, parts: int, size_bytes: int) -> None:
        node.parts += parts
        node.used_bytes += size_bytes
        node.free_bytes -= size_bytes
        tree.used_bytes += size_bytes
        self.used_bytes += size_bytes

    def _associate(self, node: Node, span: Span) -> None:
        if node.number not in span.node_numbers:
            span.node_numbers += (node.number,)
            node.spans[span] = None

    def _dissociate(self, span: Span) -> None:
        for number in span.node_numbers:
            del self.nodes.by_number[number].spans[span]

    def _queue_drop(self, node: Node, span: Span, part: int, start: int, stop: int) -> None:
        tree, digests = span.tree, slice_digests(span.digests, start, stop)
        name = tree.parts[part].encoded
        self.nodes.queue_drop(
            node, pb.Parts(namespace=tree.namespace.encoded, epoch=tree.epoch, part=name, digests=digests)
        )


def leaf_under(span: Span) -> Span:
    while span.children:
        span = next(reversed(span.children))
    return span


def with_ancestors(spans: Sequence[Span]) -> list[Span]:
    """Each once, and every span after its ancestors."""
    path: dict[Span, None] = {}
    for span in spans:
        if span.parent is None or span.parent in path:
            path[span] = None
        else:
            unseen = takewhile(lambda ancestor: ancestor not in path, lineage(span))
            path.update(dict.fromkeys(reversed(list(unseen))))
    return list(path)


def _chains(digests: bytes, parents: bytes) -> Iterator[tuple[int, int]]:
    """Cuts a report into ranges that could each be a span: distinct pages, each the parent of the next."""
    start, total = 0, count_digests(digests)
    while start < total:
        stop = min(start + MAX_SPAN_PAGES, total)
        window = slice_digests(digests, start, stop)
        stop = start + 1 + shared_digests(window[:-DIGEST_BYTES], slice_digests(parents, start + 1, stop))
        if len(set(split_digests(slice_digests(digests, start, stop)))) < stop - start:
            stop = start + 1
        yield start, stop
        start = stop
