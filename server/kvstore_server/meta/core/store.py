"""The metadata service without its sockets: it takes messages and the time, and returns messages.

The daemon, `kvstore replay` and the property tests all drive this class.
"""

import math
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import RefusedError, UnavailableError
from kvstore_proto.limits import MAX_NAMESPACES, MAX_NODES
from kvstore_proto.net.wire import footprints
from kvstore_proto.pages.digests import DIGEST_BYTES, count_digests
from kvstore_proto.pages.epochs import Epochs
from kvstore_proto.pages.holders import ALREADY_STORED, NOBODY, held_by, ranges, slice_holders, without
from kvstore_proto.pages.names import Namespace
from kvstore_server.meta.core import validation
from kvstore_server.meta.core.placement import Placement, Writer
from kvstore_server.meta.directory.completeness import Sweep, usable_pages
from kvstore_server.meta.directory.directory import Directory, with_ancestors
from kvstore_server.meta.directory.nodes import Member, Members
from kvstore_server.meta.directory.policy import Policy, Visit
from kvstore_server.meta.directory.reasons import Reason
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.directory.tree import Match, Tree, holders_of
from kvstore_server.meta.directory.versions import Versions
from kvstore_server.meta.eviction.evictor import Evictor
from kvstore_server.meta.stats.collector import Ledger
from kvstore_server.meta.stats.hit_rate_curve import Curve

SILENT_AFTER_S = 1.5  # its pages are passed over, and it gets no writes
LOST_AFTER_S = 30.0  # its pages are unlisted; it reports them again if it returns
_RECENTLY_FULL_S = 60.0


@dataclass(frozen=True)
class Room:
    """Eviction starts when this share of the capacity is used, and stops at the lower one."""

    high: float = 0.995
    low: float = 0.985
    quota_bytes: Mapping[str, int] = field(default_factory=dict)  # by label


class Store:
    def __init__(self, policy: Policy, room: Room, epochs: Epochs, now: float) -> None:
        self.epochs = epochs
        self.world_size = 0
        self.on_visit: Callable[[Visit], None] | None = None
        self.members = Members()
        self.trees: dict[bytes, Tree] = {}  # by encoded namespace
        self.ledger = Ledger(self.members, self.trees, now)
        self.directory = Directory(self.members, policy, self.ledger.lost)
        self.chores: deque[Iterator[None]] = deque()
        self.curve = Curve(policy)
        self._policy = policy
        self._room = room
        self._versions = Versions(self.trees)
        self._evictor = Evictor(self.directory, policy, self._versions)
        self._placement = Placement(self.members, self._evictor)
        self._sweep = Sweep(self.directory)
        self._capacity_bytes = 0
        self._draining = False
        self._ever_joined: deque[int] = deque(maxlen=MAX_NODES)

    # ---- Clients

    def lookup(self, request: pb.Lookup, now: float) -> tuple[pb.Found, Callable[[], None]]:
        """The reply, and the bookkeeping: call that once the reply is sent, before anything else here."""
        validation.check_lookup(request)
        tree, digests = self._tree(request.namespace, now), request.digests
        parts = [tree.part_number(part) for part in request.parts]
        sparse_parts = [tree.part_number(part) for part in request.sparse_parts]
        matches, absent = list(tree.matches(digests)), self.members.absent
        holders = [without(holders_of(matches, part), absent) for part in parts + sparse_parts]

        def keep_books() -> None:
            if request.locate_only:
                self._use(with_ancestors([match.span for match in matches if match.span]), now)
                return
            tree.last_wanted = parts, sparse_parts
            hit_pages = usable_pages(tree, matches, parts, sparse_parts, absent)
            visit = Visit(tree, digests, hit_pages, request.request_id, request.ancestor)
            self._visit(visit, matches, holders[0], parts + sparse_parts, now)

        return pb.Found(epoch=tree.epoch, holders=holders), keep_books

    def place(self, request: pb.Place, now: float) -> pb.Placed:
        validation.check_place(request)
        tree = self._tree(request.namespace, now)
        longest = max((write.digests for write in request.writes), key=len)
        # The write must not evict the pages that it hangs off, nor those that it is told are there.
        chain = list(tree.matches(request.parent + longest))
        self._use(self.directory.path(chain, count_digests(request.parent + longest)), now)

        missing = array("I")
        ranges_by_write = []
        for write in request.writes:
            matches: list[Match] = list(tree.matches(write.digests))
            found = ranges(without(holders_of(matches, tree.part_number(write.part)), self.members.absent))
            sizes = footprints(array("I", write.sizes))
            for number, start, stop in found:
                if number == NOBODY:
                    missing += sizes[start:stop]
            ranges_by_write.append(found)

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

    def usage(self, usage: pb.Usage, now: float) -> None:
        self._versions.serve(usage.served_version, now)
        self.ledger.usage(usage, now)

    def raise_epochs(self, epochs: Epochs, now: float) -> None:
        """Empties each namespace whose epoch this raises. The caller has stored the epochs, and tells the nodes."""
        self.epochs = self.epochs.merged(epochs)
        for encoded, tree in list(self.trees.items()):
            if tree.epoch < (epoch := self.epochs.of(encoded)):
                self.trees[encoded] = Tree(tree.namespace, epoch)
                self.chores.append(self.directory.forget_tree(tree, now))

    # ---- Nodes

    def register(self, request: pb.Register, now: float) -> Member:
        validation.check_register(request)
        if former := self.members.connected.get(request.node.incarnation):
            self.lose(former, now)
        member = self.members.join(request.node, now)
        evicted_at = self._evictor.evicted_at
        if evicted_at is not None and now - evicted_at < _RECENTLY_FULL_S:
            self._placement.newcomers.add(member)
        self._capacity_bytes += member.capacity_bytes
        self.ledger.ghosts.doubts_the_past |= request.has_dropped and member.incarnation not in self._ever_joined
        self._ever_joined.append(member.incarnation)
        self.ledger.node_event("node_joined", member, now)
        return member

    def report(self, member: Member, report: pb.Report, now: float, on_taken: Callable[[], None] | None = None) -> None:
        """Raises UnavailableError if the node must register again.

        `on_taken` is called as soon as a write's report is sure to be applied. The writer may be told then, since no
        lookup is served before this returns.
        """
        self.hear(member, now)
        if report.sequence <= member.sequence:
            return
        if report.sequence > member.sequence + 1:
            raise UnavailableError(f"report {member.sequence + 1} is missing; register again")
        validation.check_report(report)
        member.sequence = report.sequence
        if on_taken and report.stored and not report.backlog and not report.wanted_bytes:
            on_taken()
        member.latest_epoch = max(member.latest_epoch, report.latest_epoch)
        if report.synced:
            self.members.note_synced(member)
        for parts in report.damaged:
            if tree := self._current_tree(parts, now):
                self.directory.discard(member, tree, tree.part_number(parts.part), parts.digests, Reason.CORRUPT, now)
        for parts in report.stored:
            self._list(member, parts, report, now)
        if wanted_bytes := min(report.wanted_bytes, member.capacity_bytes):
            self._evictor.free_on([member], lambda: wanted_bytes - member.capacity_bytes + member.used_bytes, now)

    def hear(self, member: Member, now: float) -> None:
        if not self.members.is_connected(member):
            raise UnavailableError("this node was given up for lost; register again")
        member.heard_at = now
        if member.number in self.members.absent:
            self.members.note_absent(member, False)
            self.ledger.node_event("node_returned", member, now)

    def lose(self, member: Member, now: float) -> None:
        if self.members.is_connected(member):
            self.members.lose(member)
            self._capacity_bytes -= member.capacity_bytes
            self.ledger.node_event("node_lost", member, now)
            self.chores.append(self.directory.forget_node(member, now))

    def orders(self, member: Member) -> pb.Orders:
        """What the node has yet to be told."""
        drops, member.drops = member.drops, []
        self.directory.with_drops.discard(member)
        return pb.Orders(acked_sequence=member.sequence, drops=drops)

    # ---- Housekeeping

    def tick(self, now: float) -> None:
        """Call a few times a second."""
        for member in list(self.members.connected.values()):
            if now - member.heard_at > LOST_AFTER_S:
                self.lose(member, now)
            elif now - member.heard_at > SILENT_AFTER_S and member.number not in self.members.absent:
                self.members.note_absent(member, True)
                self.ledger.node_event("node_silent", member, now)
        self._placement.expire(now)
        self._versions.tick(now)
        for encoded in [name for name in self._versions.retired if not self.trees[name].spans]:
            self._drop_tree(encoded)
        for tree in self.trees.values() if self._room.quota_bytes else ():
            self._enforce_quota(tree, 0, now)
        self.ledger.tick(self.directory.pages, now)

    def tidy(self, now: float) -> bool:
        """One short step of housekeeping. Call after replies, and again while it returns True."""
        if self.chores:
            if next(self.chores[0], self) is self:
                self.chores.popleft()
            return True
        if self._evictor.step_retired(now):
            return True
        used_bytes = self.directory.used_bytes
        has_sizes = used_bytes and self._capacity_bytes
        capacity_pages = self._capacity_bytes * self.directory.pages / used_bytes if has_sizes else math.inf
        self._policy.tend(capacity_pages)
        self.curve.resize(capacity_pages)
        excess_bytes = used_bytes - int(self._room.low * self._capacity_bytes)
        self._draining = excess_bytes > 0 and (self._draining or used_bytes > self._room.high * self._capacity_bytes)
        if self._draining and self._evictor.step_ahead(excess_bytes, now):
            return True
        return self._sweep.step(self._evictor.evicted_at, now)

    def _visit(self, visit: Visit, matches: list[Match], holders: bytes, parts: list[int], now: float) -> None:
        is_repeat = not self.ledger.asked(visit, holders, parts, now)
        path = self.directory.path(matches, visit.hit_pages)
        if unasked := [span for span in path if not span.asked]:
            self.ledger.first_asked(visit.tree, sum(span.pages for span in unasked))
            for span in unasked:
                span.asked = True
        if is_repeat or not visit.digests:
            self._use(path, now)
            return
        if not path and visit.ancestor:
            path = self.directory.path(list(visit.tree.matches(visit.ancestor)), 1)
        self._policy.asked(visit, path)
        self.curve.asked(visit, path)
        self.directory.touch(path, now)
        if self.on_visit:
            self.on_visit(visit)

    def _list(self, member: Member, parts: pb.Parts, report: pb.Report, now: float) -> None:
        self._placement.redeem(report.ticket, member, sum(array("I", parts.sizes)))
        tree = self._current_tree(parts, now)
        if tree is None:
            self.directory.order_drop(member, parts)
            return
        pages_before = tree.pages
        self.directory.add(member, tree, parts, report.backlog, now)
        if not report.backlog:
            self._sweep.watch(tree, tree.part_number(parts.part), parts.digests, now)
            if tree.pages > pages_before:
                self.ledger.written(tree, tree.pages - pages_before)
                self.curve.written(parts.digests, tree.salt)

    def _use(self, path: list[Span], now: float) -> None:
        if path:
            self._policy.used(path)
            self.directory.touch(path, now)

    def _enforce_quota(self, tree: Tree, incoming_bytes: int, now: float) -> None:
        quota_bytes = self._room.quota_bytes.get(tree.namespace.label)
        if quota_bytes is not None:
            self._evictor.free_in(tree, lambda: tree.used_bytes + incoming_bytes - quota_bytes, now)

    def _current_tree(self, parts: pb.Parts, now: float) -> Tree | None:
        """None for parts that cannot be listed. One client's bad names must not cost a node its registration."""
        try:
            tree = self._tree(parts.namespace, now)
            tree.part_number(parts.part)
        except RefusedError:
            return None
        return tree if tree.epoch == parts.epoch else None

    def _tree(self, encoded: bytes, now: float) -> Tree:
        if tree := self.trees.get(encoded):
            return tree
        namespace = Namespace.decode(encoded)
        if len(self.trees) - len(self._versions.retired) >= MAX_NAMESPACES:
            empty = next((name for name, tree in self.trees.items() if not tree.spans), None)
            if empty is None:
                raise RefusedError(f"{MAX_NAMESPACES} namespaces hold pages, which is the most. Clear one.")
            self._drop_tree(empty)
        tree = self.trees[encoded] = Tree(namespace, self.epochs.of(encoded))
        self.ledger.namespace_seen(tree, now)
        self._versions.serve(encoded, now)
        return tree

    def _drop_tree(self, encoded: bytes) -> None:
        self._versions.forget(encoded)
        self.ledger.namespace_dropped(self.trees.pop(encoded).namespace)
