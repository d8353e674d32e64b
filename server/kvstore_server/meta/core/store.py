"""The core's state, and what changes it: placements, nodes' reports, liveness and maintenance."""

import math
from array import array
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError, UnavailableError
from kvstore_proto.limits import MAX_NAMESPACES, MAX_NODES
from kvstore_proto.net.wire import footprints
from kvstore_proto.pages.digests import DIGEST_BYTES, count_digests, slice_digests
from kvstore_proto.pages.epochs import Epochs
from kvstore_proto.pages.holders import ALREADY_STORED, NOBODY, held_by, ranges, slice_holders
from kvstore_proto.pages.names import Namespace
from kvstore_server.meta.core import validation
from kvstore_server.meta.core.placement import Placement, Writer
from kvstore_server.meta.directory.completeness import IncompletePages
from kvstore_server.meta.directory.directory import Directory
from kvstore_server.meta.directory.nodes import Node, Nodes
from kvstore_server.meta.directory.reasons import MissReasons
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.directory.tree import Holders, Tree
from kvstore_server.meta.directory.versions import Versions
from kvstore_server.meta.events import (
    Event,
    NamespaceCreated,
    NamespaceDropped,
    NodeChange,
    NodeChanged,
    Reason,
    Removed,
    Resized,
    Written,
)
from kvstore_server.meta.eviction.evictor import Evictor
from kvstore_server.meta.eviction.registry import POLICIES
from kvstore_server.meta.messages import Peer

SUSPECT_AFTER_S = 1.5  # Lookups then pass over the node's pages, and it gets no writes.
LOST_AFTER_S = 30.0  # Its pages are then unlisted. It reports them again if it returns.
_RECENTLY_FULL_S = 60.0


@dataclass(frozen=True)
class Config:
    policy: str = "hit_density"
    # Eviction starts when the higher share of the capacity is used, and stops at the lower.
    high_watermark: float = 0.995
    low_watermark: float = 0.985
    quota_bytes: Mapping[str, int] = field(default_factory=dict)  # by label
    # Node maps and tickets are numbered from here. It must be far from the numbers of the service before this one.
    first_number: int = 1


class Store:
    def __init__(self, config: Config, epochs: Epochs, now: float) -> None:
        self.epochs = epochs
        self.events: deque[Event] = deque()
        self.tasks: deque[Iterator[None]] = deque()  # long jobs, which `maintain` advances a step at a time
        self.trees: dict[bytes, Tree] = {}  # by encoded namespace
        self.policy = POLICIES[config.policy]()
        self.nodes = Nodes(config.first_number)
        self.reasons = MissReasons(self.nodes, now)
        self.directory = Directory(self.nodes, self.policy, self._on_loss)
        self.versions = Versions(self.trees)
        self._config = config
        self._evictor = Evictor(self.directory, self.policy, self.versions)
        self._placement = Placement(self.nodes, self._evictor, config.first_number)
        self._incomplete = IncompletePages(self.directory)
        self._capacity_pages = math.inf
        self._is_draining = False
        self._ever_joined: deque[int] = deque(maxlen=MAX_NODES)

    # ---- Clients

    def tree(self, encoded: bytes, now: float) -> Tree:
        """The namespace's tree, made if it is new."""
        if tree := self.trees.get(encoded):
            return tree
        namespace = Namespace.decode(encoded)
        if len(self.trees) - len(self.versions.retired) >= MAX_NAMESPACES:
            empty = next((name for name, tree in self.trees.items() if not tree.spans), None)
            if empty is None:
                raise RefusedError(f"{MAX_NAMESPACES} namespaces hold pages, which is the most. Clear one.")
            self._drop_tree(empty)
        tree = self.trees[encoded] = Tree(namespace, self.epochs.of(encoded))
        self.events.append(NamespaceCreated(namespace))
        self.versions.serve(encoded, now)
        return tree

    def use(self, path: list[Span], now: float) -> None:
        if path:
            self.policy.used(path)
            self.directory.touch(path, now)

    def place(self, request: pb.Place, now: float) -> pb.Placed:
        validation.check_place(request)
        tree, unavailable = self.tree(request.namespace, now), self.nodes.unavailable
        longest = max((write.digests for write in request.writes), key=len)
        chain = Holders(tree, request.parent + longest, unavailable)
        missing = array("I")
        ranges_by_write = []
        for write in request.writes:
            held = chain if write.digests == longest else Holders(tree, write.digests, unavailable)
            first = held.pages - count_digests(write.digests)
            found = ranges(slice_holders(held[tree.part_number(write.part)], first, held.pages))
            sizes = footprints(array("I", write.sizes))
            for number, start, stop in found:
                if number == NOBODY:
                    missing += sizes[start:stop]
            ranges_by_write.append(found)

        # The write must not evict its own prefix, nor the pages that it is told are stored already.
        self.use(self.directory.path(chain.matches, chain.pages), now)
        self._enforce_quota(tree, sum(missing), now)
        writer = Writer(set(request.local_nodes), set(request.avoided_nodes))
        chosen, ticket = self._placement.place(missing, longest[-DIGEST_BYTES:], writer, now)
        holders, at = [], 0
        for found in ranges_by_write:
            pieces = []
            for number, start, stop in found:
                if number == NOBODY:
                    pieces.append(slice_holders(chosen, at, at + stop - start))
                    at += stop - start
                else:
                    pieces.append(held_by(ALREADY_STORED, stop - start))
            holders.append(b"".join(pieces))
        return pb.Placed(epoch=tree.epoch, holders=holders, ticket=ticket)

    def raise_epochs(self, epochs: Epochs, now: float) -> None:
        """Empties each namespace whose epoch this raises."""
        self.epochs = self.epochs.merged(epochs)
        for encoded, tree in list(self.trees.items()):
            if tree.epoch < (epoch := self.epochs.of(encoded)):
                self.trees[encoded] = Tree(tree.namespace, epoch)
                self.tasks.append(self.directory.forget_tree(tree, now))

    # ---- Nodes

    def register(self, peer: Peer, request: pb.Register, now: float) -> Node:
        node = self.nodes.join(peer, request.node, now)
        evicted_at = self._evictor.evicted_at
        if evicted_at is not None and now - evicted_at < _RECENTLY_FULL_S:
            self._placement.new_nodes.add(node)
        self.reasons.ghosts.is_past_unknown |= request.has_dropped and node.incarnation not in self._ever_joined
        self._ever_joined.append(node.incarnation)
        self._note("node_joined", node)
        return node

    def hear(self, node: Node, now: float) -> None:
        node.heard_at = now
        if node.number in self.nodes.unavailable:
            self.nodes.set_unavailable(node, False)
            self._note("node_returned", node)

    def accept(self, node: Node, report: pb.Report) -> bool:
        """True if the report is the next one, which the caller must then `apply`. False if it is a repeat."""
        if report.sequence <= node.sequence:
            return False
        if report.sequence > node.sequence + 1:
            raise UnavailableError(f"report {node.sequence + 1} is missing; register again")
        validation.check_report(report)
        node.sequence = report.sequence
        return True

    def apply(self, node: Node, report: pb.Report, now: float) -> None:
        node.latest_epoch = max(node.latest_epoch, report.latest_epoch)
        if report.synced:
            self.nodes.set_synced(node)
        for parts in report.damaged:
            if tree := self._current_tree(parts, now):
                self.directory.discard(node, tree, tree.part_number(parts.part), parts.digests, Reason.CORRUPT, now)
        for parts in report.stored:
            self._list(node, parts, report, now)
        if wanted_bytes := min(report.wanted_bytes, node.capacity_bytes):
            self._evictor.free_on([node], lambda: wanted_bytes - node.capacity_bytes + node.used_bytes, now)

    def lose(self, node: Node, now: float) -> None:
        self.nodes.lose(node)
        self.reasons.note_node_lost(node, now)
        self._note("node_lost", node)
        self.tasks.append(self.directory.forget_node(node, now))

    # ---- Background work

    def check_liveness(self, paused_s: float, now: float) -> list[Node]:
        """Marks nodes as suspect, and returns those that the caller must `lose`."""
        lost = []
        for node in self.nodes.connected.values():
            node.heard_at = min(now, node.heard_at + paused_s)
            if now - node.heard_at > LOST_AFTER_S:
                lost.append(node)
            elif now - node.heard_at > SUSPECT_AFTER_S and node.number not in self.nodes.unavailable:
                self.nodes.set_unavailable(node, True)
                self._note("node_silent", node)
        return lost

    def tick(self, now: float) -> None:
        self._placement.expire(now)
        self.versions.tick(now)
        for encoded in [name for name in self.versions.retired if not self.trees[name].spans]:
            self._drop_tree(encoded)
        for tree in self.trees.values() if self._config.quota_bytes else ():
            self._enforce_quota(tree, 0, now)
        self.reasons.tick(self.directory.pages)

    def maintain(self, now: float) -> bool:
        """Does one short step. False if there was nothing to do."""
        if self.tasks:
            if next(self.tasks[0], self) is self:
                self.tasks.popleft()
            return True
        if self._evictor.step_retired(now):
            return True
        used_bytes, capacity_bytes = self.directory.used_bytes, self.nodes.capacity_bytes
        capacity_pages = (
            capacity_bytes * self.directory.pages / used_bytes if used_bytes and capacity_bytes else math.inf
        )
        self.policy.maintain(capacity_pages)
        if capacity_pages != self._capacity_pages:
            self._capacity_pages = capacity_pages
            self.events.append(Resized(capacity_pages))
        excess_bytes = used_bytes - int(self._config.low_watermark * capacity_bytes)
        is_full = used_bytes > self._config.high_watermark * capacity_bytes
        self._is_draining = excess_bytes > 0 and (self._is_draining or is_full)
        if self._is_draining and self._evictor.step_ahead(excess_bytes, now):
            return True
        return self._incomplete.step(self._evictor.evicted_at, now)

    def _list(self, node: Node, parts: pb.Parts, report: pb.Report, now: float) -> None:
        self._placement.commit(report.ticket, node, sum(array("I", parts.sizes)))
        tree = self._current_tree(parts, now)
        if tree is None:
            self.nodes.queue_drop(node, parts)
            return
        pages_before = tree.pages
        self.directory.add(node, tree, parts, report.backlog, now)
        if not report.backlog:
            self._incomplete.watch(tree, tree.part_number(parts.part), parts.digests, now)
            if (new_pages := tree.pages - pages_before) > 0:
                self.events.append(Written(tree.namespace, parts.digests, new_pages, self.policy.latest_cohort))

    def _on_loss(self, span: Span, start: int, stop: int, reason: Reason, now: float) -> None:
        namespace, digests = span.tree.namespace, slice_digests(span.digests, start, stop)
        self.reasons.ghosts.add(digests, namespace.salt, reason, now)
        self.events.append(Removed(namespace, digests, reason, now - span.touched_at))

    def _note(self, change: NodeChange, node: Node) -> None:
        self.events.append(NodeChanged(change, node.info, node.used_bytes))

    def _enforce_quota(self, tree: Tree, incoming_bytes: int, now: float) -> None:
        quota_bytes = self._config.quota_bytes.get(tree.namespace.label)
        if quota_bytes is not None:
            self._evictor.free_in(tree, lambda: tree.used_bytes + incoming_bytes - quota_bytes, now)

    def _current_tree(self, parts: pb.Parts, now: float) -> Tree | None:
        """None for parts that cannot be listed. One client's bad names must not cost a node its registration."""
        try:
            tree = self.tree(parts.namespace, now)
            tree.part_number(parts.part)
        except RefusedError:
            return None
        return tree if tree.epoch == parts.epoch else None

    def _drop_tree(self, encoded: bytes) -> None:
        self.versions.forget(encoded)
        self.events.append(NamespaceDropped(self.trees.pop(encoded).namespace))
