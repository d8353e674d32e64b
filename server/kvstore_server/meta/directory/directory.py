"""Which node holds which part of which page. Every change to the trees, and to the sums over them, is made here."""

import math
import re
from array import array
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto import native
from kvstore_proto.pages.digests import DIGEST_BYTES, NO_DIGEST, find_digests, slice_digests
from kvstore_proto.pages.holders import held_by
from kvstore_server.meta.directory.column import Column, Run
from kvstore_server.meta.directory.expiry import Expiry
from kvstore_server.meta.directory.nodes import Node, Nodes
from kvstore_server.meta.directory.policy import Policy
from kvstore_server.meta.directory.span import MAX_SPAN_PAGES, Span, estimate_memory
from kvstore_server.meta.directory.tree import Match, Tree
from kvstore_server.meta.events import Reason

# Told of pages `start` to `stop` of a span just before they lose some or all of their parts.
OnLoss = Callable[[Span, int, int, Reason, float], None]
# Whether an eviction has taken this page, and no write is bringing it back.
IsEvicted = Callable[[Tree, bytes], bool]

# A use renews this many spans before the pages named. Those further up cannot be evicted before these in any case.
MAX_ANCESTORS = 64
_MOST_CUTS = 16  # A chain needs one.
_ONES = re.compile(b"\1+")


class Victim(NamedTuple):
    """A leaf's pages after the first `keep_pages`."""

    leaf: Span
    keep_pages: int = 0
    reason: Reason = Reason.EVICTED

    def at_most(self, keep_pages: int) -> "Victim":
        """The same, but sparing at least that many pages."""
        return self if keep_pages <= self.keep_pages else Victim(self.leaf, keep_pages, self.reason)


class Listed(NamedTuple):
    span: Span
    new_pages: int  # those that it did not have before


class Directory:
    def __init__(
        self, nodes: Nodes, policy: Policy, on_loss: OnLoss, ttl_s: float = math.inf, keeps_ages: bool = False
    ) -> None:
        """With `keeps_ages`, a reported part is dated by its last use even if pages never expire."""
        self.nodes = nodes
        self.expiry = Expiry(nodes, ttl_s)
        self.used_bytes = self.pages = 0
        self.replica_bytes = 0  # of those used, in the second and later copies of parts
        self.replicated: OrderedDict[Span, None] = OrderedDict()  # the spans that have such copies
        self.written_bytes = 0  # ever, not counting full reports
        self.memory_bytes = 0  # of the service's own, by estimate
        self.newest: Span | None = None  # the span last written
        self._policy = policy
        self._on_loss = on_loss
        self._keeps_ages = keeps_ages or self.expiry.is_on

    def add(
        self,
        node: Node,
        tree: Tree,
        parts: pb.Parts,
        is_recovered: bool,
        is_pulled: bool,
        now: float,
        is_evicted: IsEvicted = lambda *_: False,
    ) -> list[Listed]:
        """Lists parts that a node reports. A second copy that came of a race between two writers is dropped.

        A copy on a node that stays takes the place of those on draining nodes, whoever wrote it.
        """
        part, digests, parents, ages = tree.part_number(parts.part), parts.digests, parts.parents, parts.idle_s
        sizes, listed = array("I", parts.sizes), []
        self.written_bytes += 0 if is_recovered else sum(sizes)
        # A move that is no longer awaited may bring pages that have expired, or that no other node has reported yet.
        is_dated = self._keeps_ages and (is_recovered or (bool(ages) and not is_pulled))
        chains, used_at = native.chains(digests, parents), now
        if is_dated:  # A node of protocol 1 does not say how old its parts are, so they may be past any limit.
            idle_s = array("d", ages) or array("d", [self.expiry.ttl_s]) * len(sizes)
            chains = list(_of_one_age(chains, idle_s))
        is_replica_wanted = is_recovered or (is_pulled and not node.is_draining)
        for start, stop in chains:
            if is_dated:
                used_at = min(node.clock_read_at, now) - idle_s[start]
            while start < stop:
                some = slice_digests(digests, start, min(stop, start + MAX_SPAN_PAGES))
                span = tree.span_of(some[:DIGEST_BYTES])
                is_new = span is None
                span = span or tree.add(some, used_at)
                _, offset, _, pages = tree.matches(some, 0, 1)[0]
                if is_dated and used_at > span.touched_at:  # Another holder knew only of an earlier use.
                    span = self._ending_at(span, offset + pages)
                    span.touched_at = used_at
                if offset == 0 and span.parent is None:
                    parent = slice_digests(parents, start, start + 1)
                    if is_new or _is_better_parent(span, part, parent, is_evicted):
                        self._link(span, parent)
                self._list(node, span, part, offset, sizes[start : start + pages], is_replica_wanted, now)
                if is_new:
                    self._admit(span, is_recovered or is_dated, now)
                listed.append(Listed(span, pages if is_new else 0))
                start += pages
        return _surviving(listed) if len(listed) > 1 else listed

    def discard(self, node: Node, tree: Tree, part: int, digests: bytes, reason: Reason, now: float) -> None:
        """Unlists these parts if that node holds them."""
        for span, offset, _, pages in tree.each_match(digests):
            if span:
                self._unlist_held(node, span, part, offset, offset + pages, reason, now)
                self._prune(span)

    def cut_tail(self, victim: Victim, now: float) -> None:
        """Removes a leaf's last pages with all their parts."""
        leaf, keep_pages, reason = victim
        tree = leaf.tree
        if tree.is_cleared:
            reason, leaf.holds = Reason.CLEARED, 0
        tree.has_evicted = True
        for stored in _ONES.finditer(leaf.stored_flags(), keep_pages):
            self._on_loss(leaf, *stored.span(), reason, now)
        for part, column in leaf.columns.items():
            for numbers, start, stop in column.runs(keep_pages, leaf.pages):
                size_bytes = sum(column.sizes[start:stop])
                self.replica_bytes -= len(numbers[1:]) * size_bytes
                for number in numbers:
                    self._account(node := self.nodes.by_number[number], tree, start - stop, -size_bytes)
                    if not tree.is_cleared:  # Nodes drop what was cleared by themselves, when they hear of the epoch.
                        self._queue_drop(node, leaf, part, start, stop)
        if keep_pages:
            tree.truncate(leaf, keep_pages)
        else:
            leaf.columns = {}
        self._prune(leaf)

    def expire(self, now: float) -> bool:
        """Looks at one leaf that may have gone unused for too long. False if there is none."""
        leaf = self.expiry.next_due(now)
        if leaf and self.expiry.is_expired(leaf, now):
            self.cut_tail(Victim(leaf, 0, Reason.EXPIRED), now)
        return leaf is not None

    def drop_replicas(self, span: Span) -> None:
        """Leaves each part with its first holder."""
        for part, column in list(span.columns.items()):
            for run in column.runs(0, span.pages):
                self._set_holders(span, part, run, run[0][:1])
        self._recount(span)

    def drop_from_draining(self, span: Span, part: int, run: Run) -> None:
        """Leaves the run with its holders that stay, of which there must be one."""
        self._set_holders(span, part, run, self._hand_over(span, part, run))
        self._recount(span)

    def dissociate_if_empty(self, node: Node, span: Span) -> None:
        """Takes the span off the node's list if the node no longer holds any of it."""
        if node.number not in span.holder_numbers():
            span.node_numbers = tuple(number for number in span.node_numbers if number != node.number)
            del node.spans[span]

    def hold(self, span: Span) -> None:
        span.holds += 1
        self._offer(span)

    def release(self, span: Span) -> None:
        if span.holds:  # A clear ends every hold.
            span.holds -= 1
            self._prune(span)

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

    def path(self, matches: Sequence[Match], pages: int) -> list[Span]:
        """The spans of the first pages asked, with their ancestors, head first. Each is cut to end with them.

        Pages that are scattered over many spans renew those whole rather than shatter them, unless pages expire.
        """
        ends: dict[Span, int] = {}
        for span, offset, start, count in matches:
            if span and start < pages:
                ends[span] = max(ends.get(span, 0), offset + min(count, pages - start))
        if len(ends) > _MOST_CUTS and not self.expiry.is_on:
            cuts = sum([end < span.pages for span, end in ends.items()])
            if cuts > _MOST_CUTS:
                return with_ancestors(list(ends))
        return with_ancestors([self._ending_at(span, end) for span, end in ends.items()])

    def touch(self, path: Sequence[Span], now: float) -> None:
        """Notes the use, and joins spans that no longer differ, so that splits do not pile up."""
        for span in path:
            span.touched_at = now
            if self.expiry.is_on:
                self.expiry.renew(span, now)
            head = span.parent
            if (
                head
                and head.pages + span.pages <= MAX_SPAN_PAGES
                and head.cohort == span.cohort
                and head.asked == span.asked
                and not head.holds
                and len(head.children or ()) == 1
            ):
                for number in head.node_numbers:
                    self._associate(self.nodes.by_number[number], span)
                self._dissociate(head)
                span.tree.merge(head, span)
                self._recount(head)
                self._recount(span)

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
        self._offer(span)

    def _link(self, span: Span, parent_digest: bytes) -> None:
        parent = span.tree.span_of(parent_digest)
        if parent and parent is not span:
            parent = self._ending_at(parent, find_digests(parent.digests, parent_digest) + 1)
        span.tree.link(span, parent_digest, parent)
        if span.parent:
            self._offer(span.parent)

    def _ending_at(self, span: Span, pages: int) -> Span:
        if pages == span.pages:
            return span
        head = span.tree.split(span, pages)
        for number in head.node_numbers:
            self.nodes.by_number[number].spans[head] = None
        self._recount(head)
        self._recount(span)
        return head

    def _list(
        self, node: Node, span: Span, part: int, offset: int, sizes: "array[int]", is_replica_wanted: bool, now: float
    ) -> None:
        if len(sizes) == span.pages and part not in span.columns:  # Nearly every write is of this kind.
            span.columns[part] = Column(held_by(node.number, span.pages), sizes)
            self._account(node, span.tree, span.pages, sum(sizes))
            self._associate(node, span)
            return self._recount(span)
        nodes = self.nodes
        column = span.columns.get(part) or span.columns.setdefault(part, Column.empty(span.pages))
        for run in column.runs(offset, offset + len(sizes)):
            holders, start, stop = run
            if node.number in holders:
                continue
            its_sizes = sizes[start - offset : stop - offset]
            live = [nodes.by_number[number] for number in holders if number not in nodes.unavailable]
            # A writer that does without all the other holders must be able to read its own copy back.
            is_needed = is_replica_wanted or all(now < holder.avoided_until for holder in live)
            is_move = not node.is_draining and any(holder.is_draining for holder in live)
            if not live:
                self._set_holders(span, part, run, ())
                self._set_holders(span, part, ((), start, stop), (node.number,), its_sizes)
            elif is_move and its_sizes == column.sizes[start:stop]:
                self._set_holders(span, part, run, (*self._hand_over(span, part, run), node.number))
            elif is_needed and its_sizes == column.sizes[start:stop]:
                self._set_holders(span, part, run, (*holders, node.number))
            else:
                self._queue_drop(node, span, part, start, stop)
        self._recount(span)

    def _hand_over(self, span: Span, part: int, run: Run) -> tuple[int, ...]:
        """Counts the run as moved from its draining holders, and returns the others."""
        numbers, start, stop = run
        holders = [self.nodes.by_number[number] for number in numbers]
        for holder in holders:
            holder.moved_bytes += sum(span.columns[part].sizes[start:stop]) if holder.is_draining else 0
        return tuple(holder.number for holder in holders if not holder.is_draining)

    def _unlist_held(
        self, node: Node, span: Span, part: int, start: int, stop: int, reason: Reason, now: float
    ) -> None:
        column = span.columns.get(part)
        for run in column.runs(start, stop) if column else ():
            holders, first, end = run
            if node.number in holders:
                if not (others := tuple(number for number in holders if number != node.number)):
                    self._on_loss(span, first, end, reason, now)
                self._set_holders(span, part, run, others, tell_nodes=False)
        self._recount(span)

    def _set_holders(
        self,
        span: Span,
        part: int,
        run: Run,
        holders: tuple[int, ...],
        sizes: "array[int] | None" = None,
        tell_nodes: bool = True,
    ) -> None:
        """Gives a run these holders in place of its own. One that had none needs its sizes."""
        before, start, stop = run
        if holders == before:
            return
        column = span.columns[part]
        sizes = sizes or column.sizes[start:stop]
        size_bytes = sum(sizes)
        for number in before:
            if number not in holders:
                self._account(node := self.nodes.by_number[number], span.tree, start - stop, -size_bytes)
                if tell_nodes:
                    self._queue_drop(node, span, part, start, stop)
        for number in holders:
            if number not in before:
                self._account(node := self.nodes.by_number[number], span.tree, stop - start, size_bytes)
                self._associate(node, span)
        self.replica_bytes += (len(holders[1:]) - len(before[1:])) * size_bytes
        span.columns[part] = column.replaced(start, Column.on(holders, sizes))

    def _prune(self, span: Span) -> None:
        """Removes a leaf that has nothing left, then each ancestor that this leaves so.

        The leaf that remains ends with a stored page, or a later split could leave an empty one.
        """
        while span.is_leaf and not span.holds:
            parent, pages = span.parent, span.pages_through_last_stored()
            if not pages:
                self._dissociate(span)
            if pages < span.pages:
                span.tree.truncate(span, pages)
            self._recount(span)
            self._offer(span)
            if pages or parent is None:
                return
            span = parent

    def _offer(self, span: Span) -> None:
        """Tells the policy if the span has become one that can be evicted, or has stopped being one."""
        can_go = span.is_leaf and not span.holds
        if can_go and span.queued is None:
            self._policy.exposed(span)
            self.expiry.enter(span)
        elif not can_go and span.queued is not None:
            self._policy.withdrawn(span)
            self.expiry.withdraw(span)

    def _recount(self, span: Span) -> None:
        """Call after any change to the span's shape or its holders."""
        layers, stored_pages = span.layers, span.stored_pages()
        memory_bytes, new_pages = estimate_memory(span.pages, layers), stored_pages - span.counted_pages
        self.memory_bytes += memory_bytes - span.memory_bytes
        self.pages += new_pages
        span.tree.pages += new_pages
        span.memory_bytes, span.counted_pages = memory_bytes, stored_pages
        if layers > len(span.columns):
            self.replicated[span] = None
        elif span in self.replicated:
            del self.replicated[span]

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
        self.nodes.queue_drop(node, span.tree.parts_message(part, slice_digests(span.digests, start, stop)))


def _is_better_parent(span: Span, part: int, parent: bytes, is_evicted: IsEvicted) -> bool:
    """Any parent is better than none, since an engine writes some pools with no prefix.

    But where writers of one pool disagree, an evicted parent is the worst. It would cut off the other writer's chain.
    """
    tree, before = span.tree, span.parent_digest
    if parent == before:
        return False
    if span.columns.keys() <= set(tree.siblings(part)):
        return not is_evicted(tree, parent) and (before == NO_DIGEST or is_evicted(tree, before))
    return before == NO_DIGEST


def _surviving(listed: list[Listed]) -> list[Listed]:
    """A span that was merged into the one after it passes its count on."""
    kept, passed_on = [], 0
    for span, new_pages in listed:
        passed_on += new_pages
        if span.digests:
            kept.append(Listed(span, passed_on))
            passed_on = 0
    return kept


def leaf_under(span: Span) -> Span:
    while span.children:
        span = next(reversed(span.children))
    return span


def subtree(span: Span) -> Iterator[Span]:
    """The span, then its descendants. It costs only as much as is taken from it."""
    pending = [iter([span])]
    while pending:
        if member := next(pending[-1], None):
            yield member
            pending.append(iter(member.children or ()))
        else:
            pending.pop()


def with_ancestors(spans: Sequence[Span]) -> list[Span]:
    """Each once, after its nearest ancestors. It adds fewer than MAX_ANCESTORS of those in all."""
    path: dict[Span, None] = {}
    unseen: list[Span] = []
    most = MAX_ANCESTORS - 1
    for span in spans:
        above = span.parent
        while above and above not in path and len(unseen) < most:
            unseen.append(above)
            above = above.parent
        most -= len(unseen)
        while unseen:
            path[unseen.pop()] = None
        path[span] = None
    return list(path)


def _of_one_age(chains: list[tuple[int, int]], idle_s: Sequence[float]) -> Iterator[tuple[int, int]]:
    for start, stop in chains:
        for _, alike in groupby(idle_s[start:stop]):
            yield start, (start := start + len(list(alike)))
