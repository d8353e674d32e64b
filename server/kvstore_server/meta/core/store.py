"""The core's state, and what changes it: nodes' reports, liveness and maintenance."""

import math
from collections import deque
from collections.abc import Iterator, Sequence

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto import native
from kvstore_proto.errors import RefusedError, UnavailableError
from kvstore_proto.limits import MAX_NAMESPACES, MAX_NODES, MAX_RETIRED_VERSIONS
from kvstore_proto.pages.digests import NO_DIGEST, slice_digests
from kvstore_proto.pages.epochs import Epochs
from kvstore_proto.pages.names import Namespace
from kvstore_server.meta.core import validation
from kvstore_server.meta.core.disks import Disks, Loss
from kvstore_server.meta.core.health import Health
from kvstore_server.meta.core.placement import Placement
from kvstore_server.meta.core.reservations import Reservations
from kvstore_server.meta.directory.directory import Directory, Listed
from kvstore_server.meta.directory.gaps import Gaps
from kvstore_server.meta.directory.heads import Heads
from kvstore_server.meta.directory.nodes import Node, Nodes
from kvstore_server.meta.directory.reasons import MissReasons
from kvstore_server.meta.directory.span import Span
from kvstore_server.meta.directory.tree import Match, Tree
from kvstore_server.meta.directory.versions import Versions
from kvstore_server.meta.events import (
    EVICTIONS,
    Event,
    EvictedFromMemory,
    NamespaceCreated,
    NamespaceDropped,
    NodeChange,
    NodeChanged,
    OutOfMemory,
    QuotaSize,
    QuotasSized,
    Reason,
    Removed,
    Resized,
    Written,
)
from kvstore_server.meta.eviction.evictor import Evictor, Room
from kvstore_server.meta.eviction.registry import POLICIES
from kvstore_server.meta.messages import Config, Peer

SUSPECT_AFTER_S = 1.5  # Lookups then pass over the node's pages, and it gets no writes.
LOST_AFTER_S = 30.0  # Its pages are then unlisted. It reports them again if it returns.
_RECENTLY_FULL_S = 60.0
_MEMORY_OVERSHOOT = 1.02
_FAULTS = Reason.NODE_LOST, Reason.CORRUPT
# After a restart, the first node to report may be full, and its last pages may be the head of another's. So nothing is
# evicted ahead for this long after a full report.
_OTHERS_REPORT_WITHIN_S, _RESTARTS_WITHIN_S = 3.0, 10.0


class Store:
    def __init__(self, config: Config, epochs: Epochs, now: float) -> None:
        self.epochs = epochs
        self.events: deque[Event] = deque()
        self.tasks: deque[Iterator[None]] = deque()  # long jobs, which `maintain` advances a step at a time
        self.trees: dict[bytes, Tree] = {}  # by encoded namespace
        self.policy = POLICIES[config.policy]()
        self.nodes = Nodes(config.first_number)
        self.reasons = MissReasons(self.nodes, now)
        self.directory = Directory(self.nodes, self.policy, self._on_loss, config.page_ttl_s)
        self.disks = Disks(self.nodes, self._current_tree, self._on_disk_loss, config.page_ttl_s)
        self.versions = Versions(self.trees)
        self.gaps = Gaps(self.directory, self.reasons.ghosts)
        self.evictor = Evictor(self.directory, self.policy, self.versions, self.gaps, config.low_watermark)
        self.heads = Heads()
        self.health = Health(self.nodes)
        self.placement = Placement(self.nodes, self.health, self.evictor)
        self.reservations = Reservations(self.directory, self.gaps, config.first_number)
        self.quota_bytes = config.quota_bytes
        self.memory_limit_bytes = config.memory_limit_bytes
        self._config = config
        self._over_quota: dict[Tree, None] = {}
        self._size = Resized(math.inf)
        self._quota_sizes = QuotasSized({})
        self._disk_capacity_bytes = 0
        self._is_evicting_ahead = False
        self._settles_at = -math.inf
        self._ever_joined: deque[int] = deque(maxlen=MAX_NODES)

    def reconfigure(self, config: Config) -> None:
        """Takes the quotas and the watermarks. The rest hold for the whole term."""
        self._config, self.quota_bytes = config, config.quota_bytes
        self.evictor.spare_share = 1 - config.low_watermark

    # ---- Clients

    def tree(self, encoded: bytes, now: float) -> Tree:
        """The namespace's tree, made if it is new."""
        if tree := self.trees.get(encoded):
            return tree
        namespace = Namespace.decode(encoded)
        if len(self.trees) - len(self.versions.retired) >= MAX_NAMESPACES:
            empty = next((name for name, tree in self.trees.items() if not tree.has_pages), None)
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

    def use_on_disk(self, tree: Tree, matches: Sequence[Match], pages: int, path: list[Span], now: float) -> list[Span]:
        """Notes a use of the first pages matched on disk, and of the head there that the `path` in DRAM hangs from."""
        if tree.disk and path and path[0].parent is None and (head := path[0].parent_digest) != NO_DIGEST:
            matches = [*((span, offset, -1, 1) for span, offset, _, _ in tree.disk.matches(head)), *matches]
        return self.disks.use(matches, pages, now)

    def enforce_quota(self, tree: Tree, incoming_bytes: int, now: float) -> Room:
        quota_bytes = self.quota_bytes.get(tree.namespace.label)
        if quota_bytes is None:
            return Room.MADE
        return self.evictor.free_in(tree, lambda: tree.used_bytes + incoming_bytes - quota_bytes, now)

    def enforce_memory_limit(self, incoming_bytes: int, now: float) -> Room:
        if self.directory.memory_bytes + incoming_bytes <= self.memory_limit_bytes:
            return Room.MADE
        before = self.evictor.evicted_pages
        room = self.evictor.free_memory(self.memory_limit_bytes - incoming_bytes, now)
        if self.evictor.evicted_pages > before or room is Room.STUCK:
            self.events.append(OutOfMemory(self.evictor.evicted_pages - before))
        return room

    def raise_epochs(self, epochs: Epochs, now: float) -> None:
        """Empties each namespace whose epoch this raises."""
        self.epochs = self.epochs.merged(epochs)
        for encoded, tree in list(self.trees.items()):
            if tree.epoch < (epoch := self.epochs.of(encoded)):
                self.trees[encoded] = Tree(tree.namespace, epoch)
                for tier in tree.tiers:
                    tier.is_cleared = True
                self.evictor.cleared.append(tree)
                self.disks.doomed += tree.tiers[1:]

    # ---- Nodes

    def register(self, peer: Peer, request: pb.Register, version: int, now: float) -> Node:
        node = self.nodes.join(peer, request.node, version, now)
        node.disk = request.disk if request.HasField("disk") else None
        evicted_at = self.evictor.evicted_at
        if evicted_at is not None and now - evicted_at < _RECENTLY_FULL_S:
            self.placement.new_nodes.add(node)
        is_known = node.incarnation in self._ever_joined or request.former_incarnation in self._ever_joined
        self.reasons.ghosts.is_past_unknown |= request.has_dropped and not is_known
        self._ever_joined.append(node.incarnation)
        self._note("node_joined", node)
        if request.former_incarnation not in (0, node.incarnation):
            self._note("node_restarted", node)
        return node

    def hear(self, node: Node, now: float) -> None:
        node.heard_at = now
        if node.number in self.nodes.unavailable:
            self.nodes.set_unavailable(node, False)
            self._note("node_returned", node)

    def accept(self, node: Node, report: pb.Report) -> bool:
        """True if the report is the next one, which the caller must then `apply`. False if it is a repeat."""
        if (sequence := report.sequence) <= node.sequence:
            return False
        if sequence > node.sequence + 1:
            raise UnavailableError(f"report {node.sequence + 1} is missing; register again")
        validation.check_report(report)
        node.sequence = sequence
        return True

    def apply(self, node: Node, report: pb.Report, now: float) -> None:
        node.latest_epoch = max(node.latest_epoch, report.latest_epoch)
        node.unerased_bytes = report.unerased_bytes
        is_recovered, ticket, stored = report.backlog, report.ticket, report.stored[:]
        if is_recovered and stored:
            node.recovered_at, self._settles_at = now, now + _OTHERS_REPORT_WITHIN_S
        if report.synced:
            self.nodes.set_synced(node)
        for reason, dropped in ((Reason.CORRUPT, report.damaged), (Reason.EXPIRED, report.expired)):
            for parts in dropped:
                if tree := self._current_tree(parts, now):
                    self.directory.discard(node, tree, tree.part_number(parts.part), parts.digests, reason, now)
        listed: list[Listed] = []
        for parts in stored:
            listed += self._list(node, parts, is_recovered, ticket, now)
        while is_recovered and self.directory.expire(now):  # A lookup would bring overdue pages back to life.
            pass
        self.evictor.trim_cut_off(now)
        if self.directory.memory_bytes > self.memory_limit_bytes:
            self._return_to_memory_limit([] if is_recovered else [span for span, _ in listed], now)
        if report.HasField("disk"):
            self.disks.apply(node, report.disk, now)
            while self._shrink_disks(_MEMORY_OVERSHOOT, now):
                pass
        if wanted_bytes := report.wanted_bytes:
            most_used_bytes, is_for_write = max(node.capacity_bytes - wanted_bytes, 0), node.free_bytes < 0
            self.evictor.free_on([node], lambda: node.used_bytes - most_used_bytes, now, is_for_write)

    def lose(self, node: Node, now: float) -> None:
        self.nodes.lose(node)
        if node.disk or not node.is_drained:  # A drain leaves the pages on disk where they are.
            self.reasons.note_node_lost(node, now)
        if node.is_drained:
            self._note("node_left", node)
        else:
            self._note("node_lost", node)
            if self.nodes.draining:  # If it is only restarting, a drain need not evict for lack of its room.
                self._settles_at = now + _RESTARTS_WITHIN_S
        self.tasks += self.disks.forget_node(node, now), self.directory.forget_node(node, now)

    # ---- Background work

    def check_liveness(self, paused_s: float, now: float) -> list[Node]:
        """Marks nodes as suspect, and returns those that the caller must `lose`."""
        lost = []
        for node in self.nodes.connected.values():
            node.heard_at = min(now, node.heard_at + paused_s)
            if now - node.heard_at > (SUSPECT_AFTER_S if node.is_drained else LOST_AFTER_S):
                lost.append(node)
            elif now - node.heard_at > SUSPECT_AFTER_S and node.number not in self.nodes.unavailable:
                self.nodes.set_unavailable(node, True)
                self._note("node_silent", node)
        return lost

    def is_settled(self, now: float) -> bool:
        """False while more nodes may be about to report."""
        return now > self._settles_at

    def tick(self, now: float) -> None:
        if expired := self.reservations.expired(now):
            self.tasks.appendleft(self.reservations.cancel(expired))
        self.health.tick(now)
        self._disk_capacity_bytes = sum(node.disk.capacity_bytes for node in self.nodes.connected.values() if node.disk)
        self.versions.tick(now)
        retired = self.versions.retired
        for encoded in [name for name in retired if not self.trees[name].spans]:
            if not self.trees[encoded].has_pages or len(retired) > MAX_RETIRED_VERSIONS:
                self._drop_tree(encoded)
        self._over_quota = dict.fromkeys(filter(self._is_over_quota, self.trees.values() if self.quota_bytes else ()))
        self._size_quotas()
        for tree in self.trees.values():
            for tier in tree.tiers:
                tier.compact()
        self.reasons.tick(max(self.directory.pages, self.disks.directory.pages))

    def maintain(self, now: float) -> bool:
        """Does one short step for each tier, so that neither holds up the other. False if there was nothing to do."""
        return any([self.disks.step(now), self._maintain_dram(now)])

    def _maintain_dram(self, now: float) -> bool:
        if self.directory.expire(now) or self._shrink_disks(1, now):
            return True
        if self.tasks:
            if next(self.tasks[0], self) is self:
                self.tasks.popleft()
            return True
        if self.evictor.step_useless(now) or self.gaps.step():
            return True
        if self._over_quota:
            tree = next(iter(self._over_quota))
            if self.enforce_quota(tree, 0, now) is not Room.UNFINISHED:
                del self._over_quota[tree]
            return True
        if self.enforce_memory_limit(0, now) is Room.UNFINISHED:
            return True
        self._resize()
        return self._evict_ahead(now)

    def _evict_ahead(self, now: float) -> bool:
        used_bytes, capacity_bytes = self.directory.used_bytes, self.nodes.capacity_bytes
        used_bytes -= sum([node.used_bytes for node in self.nodes.draining])  # Those count as they arrive.
        excess_bytes = used_bytes - int(self._config.low_watermark * capacity_bytes)
        is_full = used_bytes > self._config.high_watermark * capacity_bytes
        self._is_evicting_ahead = self.is_settled(now) and excess_bytes > 0 and (self._is_evicting_ahead or is_full)
        return self._is_evicting_ahead and self.evictor.step_ahead(excess_bytes, now)

    def _resize(self) -> None:
        directory, capacity_pages = self.directory, math.inf
        if directory.used_bytes and self.nodes.capacity_bytes:
            by_memory = self.memory_limit_bytes * directory.pages / directory.memory_bytes
            capacity_pages = min(self.nodes.capacity_bytes * directory.pages / directory.used_bytes, by_memory)
        if (
            size := Resized(capacity_pages, self._disk_capacity_bytes / (self.nodes.capacity_bytes or math.inf))
        ) != self._size:
            self._size = size
            self.policy.resize(capacity_pages)
            self.events.append(size)

    def _size_quotas(self) -> None:
        quotas = {}
        for encoded, tree in self.trees.items() if self.quota_bytes else ():
            if (quota_bytes := self.quota_bytes.get(tree.namespace.label)) is not None:
                pages = quota_bytes * tree.pages / tree.used_bytes if tree.used_bytes and quota_bytes else math.inf
                quotas[encoded] = QuotaSize(quota_bytes, pages, quota_bytes / (self.nodes.capacity_bytes or math.inf))
        if quotas != self._quota_sizes.quotas:
            self._quota_sizes = QuotasSized(quotas)
            self.events.append(self._quota_sizes)

    def _is_over_quota(self, tree: Tree) -> bool:
        return tree.used_bytes > self.quota_bytes.get(tree.namespace.label, math.inf)

    def _return_to_memory_limit(self, spared: list[Span], now: float) -> None:
        """Puts wait while memory is short, but full reports do not. A long step is better than being killed."""
        spared = [span for span in spared if span.digests]
        for span in spared:
            self.directory.hold(span)
        most_bytes = _MEMORY_OVERSHOOT * self.memory_limit_bytes
        while self.enforce_memory_limit(0, now) is Room.UNFINISHED and self.directory.memory_bytes > most_bytes:
            self.evictor.begin_step()
        for span in spared:
            self.directory.release(span)

    def _shrink_disks(self, share_of_limit: float, now: float) -> bool:
        """Pages on disk get the service's memory that those in DRAM leave. False if they are within that."""
        if pages := self.disks.shrink(share_of_limit * self.memory_limit_bytes - self.directory.memory_bytes, now):
            self.events.append(OutOfMemory(pages))
        return pages > 0

    def _list(self, node: Node, parts: pb.Parts, is_recovered: bool, ticket: int, now: float) -> list[Listed]:
        listed = []
        if tree := self._current_tree(parts, now):
            pages_before, is_pulled = tree.pages, self.reservations.is_pull(ticket)
            listed = self.directory.add(node, tree, parts, is_recovered, is_pulled, now, self.gaps.is_evicted)
            if not is_recovered and (new_pages := tree.pages - pages_before) > 0:
                self.events.append(Written(tree.namespace, parts.digests, new_pages, self.policy.latest_cohort))
            if tree.parts[tree.part_number(parts.part)].shards > 1:
                for span, _ in listed:
                    self.gaps.note_shards(span)
            if self.quota_bytes and self._is_over_quota(tree):
                self._over_quota[tree] = None
        else:
            self.nodes.queue_drop(node, parts)
        self.reservations.commit(ticket, node, native.measure_sizes(parts.sizes)[0], listed)
        return listed

    def _on_loss(self, span: Span, start: int, stop: int, reason: Reason, now: float) -> None:
        loss = Loss(span.tree, slice_digests(span.digests, start, stop), reason, now - span.touched_at)
        self._note_removal(loss, span.tree, span.tree.tiers[1:], now)
        if self.quota_bytes and reason in EVICTIONS and span.tree.namespace.label in self.quota_bytes:
            self.events.append(EvictedFromMemory(span.tree.namespace, stop - start, reason))
        if reason in _FAULTS:
            is_all_of_a_leaf = span.is_leaf and not span.holds and len(span.columns) == 1 and stop - start == span.pages
            if not is_all_of_a_leaf:
                self.gaps.note_loss(span, start)

    def _on_disk_loss(self, loss: Loss, now: float) -> None:
        dram = self.trees.get(loss.tree.namespace.encoded)
        dram = dram if dram and dram.disk is loss.tree else None
        self._note_removal(loss, dram, dram.tiers if dram else [loss.tree], now)

    def _note_removal(self, loss: Loss, dram: Tree | None, may_keep: list[Tree], now: float) -> None:
        """A page has left the store only if none of the tiers that `may_keep` it has a part."""
        namespace, gone = loss.tree.namespace, loss.digests
        self.reasons.ghosts.add(gone, namespace.salt, loss.reason, now)
        if dram and dram.disk and loss.reason in EVICTIONS:
            self.disks.cut_off.note_eviction(dram, gone)
        for tier in may_keep:
            gone = tier.lacking(gone)
        if gone:
            self.events.append(Removed(namespace, gone, loss.reason, loss.idle_s))

    def _note(self, change: NodeChange, node: Node) -> None:
        stored_share = node.used_bytes / (self.directory.used_bytes or math.inf)
        self.events.append(NodeChanged(change, node.info, node.used_bytes, stored_share))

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
        tree = self.trees.pop(encoded)
        self.disks.doomed += tree.tiers[1:]
        self.events.append(NamespaceDropped(tree.namespace))
