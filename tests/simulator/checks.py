"""Holds a simulated cluster to its promises. docs/simulator.md lists them."""

import contextlib
import math
from array import array
from collections import Counter
from itertools import product

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.limits import MAX_STEP_CHAINS, MAX_STEP_PAGES
from kvstore_proto.pages.digests import count_digests, slice_digests, split_digests
from kvstore_proto.pages.holders import ALREADY_STORED, leading, presence
from kvstore_server.meta import events, messages
from kvstore_server.meta.directory.span import estimate_memory
from kvstore_server.meta.events import EVICTIONS, Reason
from kvstore_server.node.core.records import Partition
from tests.server.meta.model import listed_in
from tests.simulator.cluster import Observer
from tests.simulator.ledger import Ledger, digests_of, has_head, holders_in

REACHABLE_SHARE = 0.97
OVERDUE_SHARE = 0.75  # of the capacity, evicted from pages with a head while no request named a missing head
EVICTED_FOR_EACH_BYTE = 1.1
CONFINED_WRITER_FACTOR = 5  # One that cannot reach every node may have to evict tails on the others.
MOST_REMOVALS_A_STEP, MOST_REMOVED_PAGES_A_STEP = 192, 8448
_RECOVERY_S = 3.0  # after a fault, until puts must succeed again
_STEPS_BETWEEN_CHECKS = 150


class Checks(Observer):
    def __init__(self, cluster):
        self.counts = Counter()  # what the engines saw
        self.exercised = Counter()  # how often each check had something to check
        self._cluster, self._loop = cluster, cluster.loop
        self._ledgers, self._trees = {}, {}  # by encoded namespace
        self._faulty_until = self._fault_at = self._cleared_at = -math.inf
        self._unpaid_bytes = self._moving_bytes = self._most_under_way_bytes = self._used_bytes = self._steps = 0
        self._drained_at = -math.inf  # when a drain was last under way
        self._ever_drained = set()
        self._relisted_bytes = 0  # by full reports, which can take a namespace past its quota
        self._useful_bytes = self._useful_by_fault_bytes = 0  # evicted from pages that had a head

    @property
    def _store(self):
        return self._cluster.service.store

    # ---- What the scenario does

    def note_fault(self, lasts_s):
        self._fault_at = self._loop.now
        self._faulty_until = max(self._faulty_until, self._loop.now + lasts_s + _RECOVERY_S)
        for ledger in self._ledgers.values():
            ledger.promised = {promise for promise in ledger.promised if self._is_held(ledger, *promise)}

    def note_damage(self, partition, digest):
        self._ledgers[partition.namespace].damaged.add(digest)

    def note_restart(self):
        """The new service cannot know what the old one evicted, and its directory starts empty."""
        self.note_fault(0)
        self._trees = {}
        for ledger in self._ledgers.values():
            ledger.evicted.clear()
            for page in ledger.parents:
                ledger.reasons[page] = set(Reason)

    def check_restored(self, former, node):
        assert node.core.table.partitions == former.core.table.partitions, "the saved table was out of date"
        self.exercised["restarts with pages"] += bool(node.core.table.partitions)

    @contextlib.contextmanager
    def watch_drain(self, nodes):
        """A drain is no fault, so gets and puts must go on succeeding."""
        self._ever_drained.update(nodes)
        self._drained_at = math.inf
        try:
            yield
        finally:
            self._drained_at = self._loop.now

    def check_can_stop(self, node):
        """What it still holds must have been dropped or cleared, by an order that is on its way."""
        listed = self._store.nodes.connected.get(node.info.incarnation)
        is_undisturbed = self._loop.now > self._faulty_until
        assert not (is_undisturbed and listed.parts), "a node was called drained, and then held pages"

    # ---- What engines and nodes do

    def note_prompt(self, model, keys):
        self._ledgers.setdefault(model.namespace.encoded, Ledger(model)).note_prompt(digests_of(keys))

    def note_end(self, model, keys):
        self._ledgers[model.namespace.encoded].note_end(digests_of(keys), self._useful_bytes)

    def note_fetch(self, model, asked_pages, found_pages, got):
        self.counts.update(lookup_pages=asked_pages, hit_pages=found_pages - got.count(0), fetched_pages=got.count(1))
        for name, pages in {"asked": asked_pages, "fetched": got.count(1)}.items():
            self.counts[model.namespace.label, name] += pages * (model.namespace.page_tokens or 1)
        self.exercised["gets overtaken"] += 0 in got

    def watch_writers(self, model, keys, steps):
        ledger, pages = self._ledgers[model.namespace.encoded], digests_of(keys)
        ledger.writing.update(pages)
        written_pages = min((yield from steps))
        ledger.writing.subtract(pages)
        ledger.headless.difference_update(page for page in pages if not ledger.writing[page])
        ledger.evicted.difference_update(pages[written_pages:])

    def watch_get(self, model, batch, steps):
        ledger, started_at = self._ledgers[model.namespace.encoded], self._loop.now
        wanted = [(batch.part.encoded, page) for page in digests_of(batch.keys)]
        promised = [promise in ledger.promised for promise in wanted]
        got = yield from self._move(batch, steps)
        for (_, page), was_promised, is_got in zip(wanted, promised, got) if started_at > self._faulty_until else ():
            is_excused = ledger.removed_at.get(page, -1) >= started_at or page in ledger.damaged
            assert is_got or is_excused or not was_promised, "a page of a True put could not be read"
        return got

    def watch_put(self, model, batch, prefix_pages, steps):
        ledger, started_at = self._ledgers[model.namespace.encoded], self._loop.now
        done, pages = (yield from self._move(batch, steps)), digests_of(batch.keys)
        is_undisturbed = max(self._fault_at, self._cleared_at) < started_at
        for page, is_done in zip(pages, done):
            if is_done and is_undisturbed and ledger.removed_at.get(page, -1) < started_at:
                ledger.promised.add((batch.part.encoded, page))
        nodes = [node for node in self._cluster.live_nodes if node.core.reporter.acked_sequence]
        room_bytes = sum(node.core.capacity_bytes for node in nodes if not self._may_have_drained(node, started_at))
        room_bytes = min(room_bytes, self._cluster.config.quota_bytes.get(model.namespace.label, room_bytes))
        fits = (prefix_pages + len(pages)) * model.page_bytes < 0.9 * room_bytes
        fits &= estimate_memory(prefix_pages + len(pages), len(model.parts)) < self._store.memory_limit_bytes / 2
        if fits and ledger.headless.isdisjoint(pages) and is_undisturbed and started_at > self._faulty_until:
            assert 0 not in done, "a put failed in a healthy store"
            self.exercised["puts into a full store"] += self._store.evictor.evicted_at is not None
        return done

    def _may_have_drained(self, node, since):
        return node in self._ever_drained and since <= self._drained_at

    def took_in(self, size_bytes):
        super().took_in(size_bytes)
        self._unpaid_bytes = max(self._unpaid_bytes - EVICTED_FOR_EACH_BYTE * size_bytes, 0)

    def _check_evicted(self, size_bytes):
        """Eviction runs ahead of the writes under way, the free space kept ahead, and a page on each node."""
        self._unpaid_bytes += size_bytes
        config, nodes = self._cluster.config, self._cluster.nodes.values()
        assert config.quota_bytes or not self._store.evictor.cleared, "a page went while cleared ones took up space"
        if config.memory_limit_bytes == math.inf:
            ahead_bytes = (1 - config.low_watermark) * sum(node.core.capacity_bytes for node in nodes)
            ahead_bytes += len(nodes) * max(ledger.model.page_bytes for ledger in self._ledgers.values())
            ahead_bytes += sum(node.core.capacity_bytes for node in self._ever_drained)
            most_bytes = ahead_bytes + self._most_under_way_bytes + (self._relisted_bytes if config.quota_bytes else 0)
            assert self._unpaid_bytes <= most_bytes, f"{self._unpaid_bytes:.0f} bytes were evicted for nothing"

    def _check_drain_lacked_room(self, used_bytes, removals):
        """`used_bytes` is what all nodes held before this step's evictions, with the draining ones."""
        store, config = self._store, self._cluster.config
        has_evicted = any(removal.reason in EVICTIONS and self._had_a_head(removal) for removal in removals)
        if has_evicted and config.memory_limit_bytes == math.inf and not config.quota_bytes:
            staying = [node for node in store.nodes.connected.values() if not node.is_draining]
            writes = [held for held in store.reservations.by_ticket.values() if not held.is_pull]
            used_bytes += sum(sum(held.size_bytes.values()) for held in writes)
            used_bytes += len(staying) * max(ledger.model.page_bytes for ledger in self._ledgers.values())
            room_bytes = config.low_watermark * sum(node.capacity_bytes for node in staying)
            assert used_bytes > room_bytes, "a drain evicted pages for which there was room"
            self.exercised["evictions for a drain"] += 1

    def _move(self, batch, steps):
        size_bytes = sum(batch.sizes)
        self._moving_bytes += size_bytes
        reserved = sum(sum(held.size_bytes.values()) for held in self._store.reservations.by_ticket.values())
        self._most_under_way_bytes = max(self._most_under_way_bytes, self._moving_bytes, reserved + size_bytes)
        (done,) = yield from steps
        self._moving_bytes -= size_bytes
        return done

    # ---- Each step of the service

    def after_step(self, request, outputs):
        for name, ledger in self._ledgers.items():
            if ledger.epoch != (epoch := self._store.epochs.of(name)):
                self._cleared_at = self._loop.now
                ledger.note_clear(epoch, self._trees.get(name), self._loop.now)
        self._trees = dict(self._store.trees)
        if isinstance(request, pb.Request) and request.report.backlog:
            self._relisted_bytes += sum(sum(array("I", parts.sizes)) for parts in request.report.stored)
        removals = [output for output in outputs if isinstance(output, events.Removed)]
        for removal in removals:
            self._check_removal(removal)
        for output in outputs:
            if isinstance(output, events.LookedUp) and output.hit_pages < count_digests(output.digests):
                self._check_reason(output.namespace.encoded, output.digests, output.hit_pages, output.reason)
            elif isinstance(output, messages.Send) and (found := output.reply.found).why_missing:
                page = leading(presence(found.holders[0]))
                self._check_reason(request.lookup.namespace, request.lookup.digests, page, Reason(found.why_missing))
            elif isinstance(output, messages.Send) and output.reply.HasField("placed"):
                self._check_placed(request.place, output.reply.placed)
        self._check_work(request, removals)
        self._check_own_pages(request, removals)
        if self._loop.now <= self._faulty_until:
            self._useful_by_fault_bytes = self._useful_bytes
            if any(node.free_bytes < 0 for node in self._store.nodes.connected.values()):
                # A write that was promised an abandoned one's space may be abandoned too.
                self._faulty_until = max(self._faulty_until, self._fault_at + 2 * _RECOVERY_S)
        # What a lost node held is gone already, so evicting it costs nothing.
        before, self._used_bytes = (
            self._used_bytes,
            sum(node.used_bytes for node in self._store.nodes.connected.values()),
        )
        if any(removal.reason in EVICTIONS for removal in removals) and self._makes_room(request):
            is_confined = isinstance(request, pb.Request) and request.place.avoided_nodes
            self._check_evicted((before - self._used_bytes) / (CONFINED_WRITER_FACTOR if is_confined else 1))
            self._useful_bytes += (before - self._used_bytes) * self._had_a_head(removals[-1])
        if request is messages.Signal.MAINTAIN and self._store.nodes.draining and self._loop.now > self._faulty_until:
            self._check_drain_lacked_room(before, removals)
        self._steps += 1
        if self._steps % _STEPS_BETWEEN_CHECKS == 0:
            self.check_now()

    def _makes_room(self, request):
        """Other steps evict only pages that no lookup can reach."""
        if isinstance(request, pb.Request):
            return request.HasField("place") or request.report.wanted_bytes
        return self._store._is_evicting_ahead or self._store.quota_bytes or self._store.nodes.draining

    def _had_a_head(self, removal):
        name = removal.namespace.encoded
        return has_head(self._store.trees[name], self._ledgers[name].parents[slice_digests(removal.digests, 0, 1)])

    def _check_removal(self, removal):
        ledger, pages = self._ledgers[removal.namespace.encoded], split_digests(removal.digests)
        self.counts["removed_pages", removal.reason] += len(pages)
        match removal.reason:
            case Reason.NODE_LOST:
                assert self._fault_at > -math.inf, "pages were lost with no fault"
            case Reason.CORRUPT:
                assert ledger.damaged.issuperset(pages), "a sound page was called corrupt"
            case Reason.CLEARED:
                assert self._cleared_at > -math.inf, "pages were cleared with no clear"
                return  # The ledger had them at the clear, and they may have been written again since.
        ledger.note_removal(pages, removal.reason, self._loop.now)

    def _check_reason(self, namespace, digests, at, reason):
        ledger, page = self._ledgers[namespace], slice_digests(digests, at, at + 1)
        holders = self._store.trees[namespace].holders_of_page(page, self._store.nodes.unavailable)
        true = ledger.reasons.get(page) or {Reason.NEVER_WRITTEN}
        if not self._store.nodes.unavailable.isdisjoint(holders.values()):
            assert self._fault_at > -math.inf
            true = {Reason.UNREACHABLE, Reason.NODE_LOST}
        elif holders:
            true = {Reason.INCOMPLETE} | (true & {Reason.NODE_LOST, Reason.CORRUPT})
        assert reason in {*true, Reason.FORGOTTEN}, f"a miss was put down to {reason}, and not {true}"
        self.exercised[f"misses: {reason.value}"] += 1

    def _check_placed(self, place, placed):
        tree, ledger = self._store.trees[place.namespace], self._ledgers[place.namespace]
        pages = split_digests(place.writes[0].digests)
        hangs_from = [place.parent, *filter(tree.span_of, pages[:1])]
        if placed.holders and not all(has_head(tree, page) for page in hangs_from):
            ledger.headless.update(pages)
        draining = {node.number for node in self._store.nodes.draining}
        assert all(draining.isdisjoint(array("H", each)) for each in placed.holders), "a draining node got a write"
        self.exercised["puts that waited for room"] += placed.ask_again_ms > 0
        for write, holders in zip(place.writes, placed.holders):
            for page, number in zip(split_digests(write.digests), array("H", holders)):
                is_listed = number != ALREADY_STORED or tree.part_number(write.part) in tree.holders_of_page(page)
                assert is_listed, "a put was told that a page is stored, and evicted it itself"

    def _check_own_pages(self, request, removals):
        if isinstance(request, pb.Request) and request.report.ticket and self._loop.now > self._faulty_until:
            for parts, removal in product(request.report.stored, removals):
                page, ledger = slice_digests(parts.digests, 0, 1), self._ledgers[parts.namespace]
                if parts.namespace == removal.namespace.encoded and page in removal.digests:
                    assert page in ledger.headless, "a put was evicted as it arrived"

    def _check_work(self, request, removals):
        assert len(removals) <= MOST_REMOVALS_A_STEP, f"{len(removals)} removals in one step"
        assert sum(count_digests(removal.digests) for removal in removals) <= MOST_REMOVED_PAGES_A_STEP
        for parts in request.report.stored if isinstance(request, pb.Request) else ():
            pages, parents = split_digests(parts.digests), split_digests(parts.parents)
            assert len(pages) <= MAX_STEP_PAGES
            assert sum(map(bytes.__ne__, pages, parents[1:])) < MAX_STEP_CHAINS

    # ---- The whole state

    def check_now(self):
        store, verdicts = self._store, Counter()
        overdue_before = self._useful_bytes - OVERDUE_SHARE * store.nodes.capacity_bytes
        if store.quota_bytes or overdue_before < self._useful_by_fault_bytes:
            overdue_before = -1  # Evictions for a quota pass over other models' pages.
        for name, ledger in self._ledgers.items():
            if tree := store.trees.get(name):
                verdicts += ledger.count_reachable(tree, store.nodes.unavailable, overdue_before)
        self.exercised["pages cut off"] += verdicts["cut off"] > 0
        if self._loop.now > self._faulty_until and not store.evictor.cleared:
            reachable, stored = verdicts.total() - verdicts["cut off"], verdicts.total()
            assert reachable >= REACHABLE_SHARE * stored, f"a lookup can reach {reachable} of {stored} stored pages"
        assert store.directory.memory_bytes <= 1.05 * self._cluster.config.memory_limit_bytes + 4096

    def check_at_rest(self):
        store, nodes = self._store, self._cluster.live_nodes
        self.check_now()
        listed = {}
        for tree in store.trees.values():
            listed |= listed_in(tree, store.nodes.by_number)
        held = self._held_in(lambda node: node.core.table)
        assert sorted(held) == sorted(listed), "the directory is wrong"
        for node in nodes:
            table, entry = node.core.table, store.nodes.connected[node.info.incarnation]
            assert entry.free_bytes == table.space.free_bytes + table.space.erasing_bytes + table.copies.size_bytes, (
                "space has leaked"
            )
        for ledger in self._ledgers.values():
            assert all(self._is_held(ledger, *promise) for promise in ledger.promised), "a page left with no reason"
        for tree in store.trees.values():
            assert tree.used_bytes <= store.quota_bytes.get(tree.namespace.label, math.inf)
        spans = [span for tree in store.trees.values() for span in tree.spans]
        assert not (store.reservations.by_ticket or store.reservations.memory_bytes), "a reservation never ended"
        assert not store.tasks, "a task never ended"
        assert not any(span.holds for span in spans), "a page is held for no write"
        assert store.directory.memory_bytes == sum(estimate_memory(span.pages, span.layers) for span in spans)
        self.exercised["replicas"] += store.directory.replica_bytes > 0
        self._check_counters(len(held))

    def _held_in(self, table_of):
        """The live nodes' parts in one tier, named as `listed_in` names them."""
        return [
            (*partition, page, self._store.nodes.connected[node.info.incarnation].number)
            for node in self._cluster.live_nodes
            for partition, pages in table_of(node).partitions.items()
            for page in pages
        ]

    def _check_counters(self, parts):
        stats, counts = self._cluster.service.stats(), self.counts
        assert stats["parts"] == parts
        assert stats["pages"] == sum(len(holders_in(tree)) for tree in self._store.trees.values())
        if self._fault_at > -math.inf:
            return  # A broken connection loses the counts that a client had sent on it.
        self.exercised["exact counters"] += 1
        for name in ("lookup_pages", "hit_pages", "fetched_pages"):
            assert stats[name] == counts[name], f"{name} is {stats[name]}, and the engines saw {counts[name]}"
        for model in self._cluster.service.stats(since_s=1e9)["models"]:
            for name in ("asked", "fetched"):
                assert model[name] == counts[model["label"], name], f"{model} is not what its engines saw"
            assert model["fetched"] + model["found_not_fetched"] + sum(model["misses"].values()) == model["asked"]
            if model["quota_bytes"] is None:
                assert not model["misses"]["over_quota"]
        assert stats["evicted_pages"] == sum(counts["removed_pages", reason] for reason in EVICTIONS)
        if not any(ledger.damaged for ledger in self._ledgers.values()):
            removed_pages = sum(counts["removed_pages", reason] for reason in Reason)
            assert stats["written_pages"] - removed_pages == stats["pages"]
            failures = sum(engine["checksum_failures"] for engine in stats["engines"])
            assert not (failures or stats["misses"]["corrupt"]), "a sound page was called corrupt"
            assert not stats["misses"]["unreachable"]

    def _is_held(self, ledger, part, page):
        name = ledger.model.namespace.encoded
        partition = Partition(name, self._cluster.service.saved_epochs.of(name), part)
        return any(page in node.core.table.partitions.get(partition, ()) for node in self._cluster.live_nodes)
