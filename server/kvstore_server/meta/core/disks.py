"""What the nodes have on disk. It is a second directory, so a page may be listed in DRAM, on disk, or in both.

Nodes choose what to write and when to reclaim a region. The service only tells them which pages are still needed.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.pages.digests import DIGEST_BYTES, slice_digests
from kvstore_server.meta.directory.directory import Directory, Victim, leaf_under, subtree
from kvstore_server.meta.directory.disk.cut_off import CutOff
from kvstore_server.meta.directory.disk.nodes import DiskNodes
from kvstore_server.meta.directory.nodes import Node, Nodes
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.directory.tree import Match, Tree
from kvstore_server.meta.events import Reason
from kvstore_server.meta.eviction.lru import Lru

_MOST_DESCENDANTS = 32  # spans looked at, to tell whether one is needed
# The DRAM tree of some parts, or None if they cannot be listed.
TreeOf = Callable[[pb.Parts, float], Tree | None]


class Loss(NamedTuple):
    tree: Tree  # of the disks
    digests: bytes
    reason: Reason
    idle_s: float


class Disks:
    def __init__(self, nodes: Nodes, tree_of: TreeOf, on_loss: Callable[[Loss, float], None], ttl_s: float) -> None:
        """`on_loss` is told after the parts have gone, so that it can tell when a page has lost its last."""
        self.twins = DiskNodes(nodes)
        self._order = Lru()  # This matters only when the service is short of its own memory.
        self.directory = Directory(self.twins, self._order, self._note_loss, ttl_s, keeps_ages=True)
        self.doomed: deque[Tree] = deque()  # cleared or forgotten, and not yet empty
        self.cut_off = CutOff()
        self._tree_of, self._on_loss = tree_of, on_loss
        self._losses: list[Loss] = []

    def apply(self, node: Node, report: pb.DiskReport, now: float) -> None:
        twin, directory = self.twins.twin_of(node), self.directory
        for reason, dropped in (
            (Reason.EVICTED, report.evicted),
            (Reason.CORRUPT, report.damaged),
            (Reason.EXPIRED, report.expired),
            (Reason.NODE_LOST, report.lost),
        ):
            for parts in dropped:
                if (tree := self._tree_of(parts, now)) and tree.disk:
                    directory.discard(twin, tree.disk, tree.part_number(parts.part), parts.digests, reason, now)
        for parts in report.stored:
            if tree := self._tree_of(parts, now):
                listed = directory.add(twin, tree.make_disk(), parts, is_recovered=True, is_pulled=False, now=now)
                for span, new_pages in listed:
                    if new_pages and (in_dram := tree.span_of(span.digests[-DIGEST_BYTES:])):
                        span.asked = in_dram.asked
                is_overdue = any(span.touched_at + directory.expiry.ttl_s <= now for span, _ in listed)
                while is_overdue and directory.expire(now):  # A lookup would bring such pages back to life.
                    pass
            else:
                self.twins.queue_drop(twin, parts)
        for parts in report.reclaiming:
            if tree := self._tree_of(parts, now):
                self._drop_unused(twin, tree.make_disk(), parts, now - report.unused_for_s, now)
        self._tell_losses(now)

    def use(self, matches: Sequence[Match], pages: int, now: float) -> list[Span]:
        """The first pages matched in a disk tree have been used, and so have all before them. Returns their spans."""
        if path := self.directory.path(matches, pages):
            self._order.used(path)
            self.directory.touch(path, now)
        return path

    def forget_node(self, node: Node, now: float) -> Iterator[None]:
        """This must end before the node's number is given up."""
        if twin := self.twins.by_number.get(node.number):
            for _ in self.directory.forget_node(twin, now):
                self._tell_losses(now)
                yield

    def step(self, now: float) -> bool:
        """Removes a leaf or two that must go, or looks for them. False if there was nothing to do."""
        while self.doomed and not self.doomed[0].spans:
            self.doomed.popleft()
        is_busy = self.directory.expire(now) or bool(self.doomed or self.cut_off)
        if self.doomed and self.doomed[0].spans:
            self.directory.cut_tail(Victim(leaf_under(next(reversed(self.doomed[0].spans)))), now)
        elif self.cut_off and (victim := self.cut_off.victim()):
            self.directory.cut_tail(victim, now)
        self._tell_losses(now)
        return is_busy

    def shrink(self, most_memory_bytes: float, now: float) -> int:
        """Evicts a leaf if the directory takes more of the service's memory than this. Returns its pages."""
        if self.directory.memory_bytes <= most_memory_bytes or (leaf := self._order.victim()) is None:
            return 0
        pages = leaf.pages
        self.directory.cut_tail(Victim(leaf), now)
        self._tell_losses(now)
        return pages

    def _note_loss(self, span: Span, start: int, stop: int, reason: Reason, now: float) -> None:
        self._losses.append(Loss(span.tree, slice_digests(span.digests, start, stop), reason, now - span.touched_at))

    def _tell_losses(self, now: float) -> None:
        for loss in dict.fromkeys(self._losses):
            self._on_loss(loss, now)
        self._losses.clear()

    def _drop_unused(self, twin: Node, tree: Tree, parts: pb.Parts, used_before: float, now: float) -> None:
        part = tree.part_number(parts.part)
        for span, _, start, pages in tree.each_match(parts.digests):
            # After a restart of the service, a head is dated by its write even if later pages were used.
            if span is None or all(each.touched_at <= used_before for each in islice(subtree(span), _MOST_DESCENDANTS)):
                digests = slice_digests(parts.digests, start, start + pages)
                self.directory.discard(twin, tree, part, digests, Reason.EVICTED, now)
                self.twins.queue_drop(twin, tree.parts_message(part, digests))
