"""The usual scenario on nodes that have disks, with the faults of disks too."""

import errno
import math
from collections import Counter

from kvstore_proto.pages.digests import NO_DIGEST, split_digests
from kvstore_server.meta import events
from kvstore_server.meta.events import Reason
from kvstore_server.node.core import records
from kvstore_server.node.core.disk import format
from kvstore_server.node.core.disk.table import offset_of, place
from tests.server.meta.model import listed_in
from tests.simulator.checks import Checks
from tests.simulator.disk import KIB, Disk
from tests.simulator.ledger import digests_of
from tests.simulator.node import mark_of
from tests.simulator.scenario import Scenario

REACHABLE_SHARE = 0.95
_FIXED_WRITES_BYTES = 64 * KIB  # the rules, and the index and padding of a few small writes


def reachable_on_disk(nodes, parts):
    """How many of the pages on these nodes' disks a lookup can reach, and how many there are.

    `parts` gives the number of a page's parts by its encoded namespace. It goes by the nodes' tables alone.
    """
    parents, found, on_disk = {}, {}, set()
    for node in nodes:
        for table in (node.core.table, node.tier.table):
            for partition in table.partitions:
                for digest, record in table.held(partition).items():
                    page = partition.namespace, digest
                    parents[page] = partition.namespace, records.parent(record)
                    found.setdefault(page, set()).add(partition.part)
                    on_disk.update([page] if table is node.tier.table else [])
    verdicts = {(namespace, NO_DIGEST): True for namespace in parts}
    for page in on_disk:
        chain = []
        while page not in verdicts:
            chain.append(page)
            verdicts[page] = False
            page = parents[page] if len(found.get(page, ())) == parts[page[0]] else page
        verdicts.update(dict.fromkeys(chain, verdicts[page]))
    return sum(verdicts[page] for page in on_disk), len(on_disk)


class DiskChecks(Checks):
    """The checks of what DRAM evicts are left to the usual scenario. A fault of a disk excuses no put."""

    def __init__(self, cluster):
        super().__init__(cluster)
        self.disks_faulty_until = self.disk_fault_at = -math.inf
        self.has_lost_power = False

    def note_disk_fault(self, lasts_s):
        self.disk_fault_at = self._loop.now
        self.disks_faulty_until = max(self.disks_faulty_until, self._loop.now + lasts_s + 1)

    def watch_get(self, model, batch, steps):
        """What either tier held throughout must be read."""
        started_at, held = self._loop.now, self._holders(model, batch)
        got = yield from self._move(batch, steps)
        if started_at > max(self._faulty_until, self.disks_faulty_until) and not self.has_lost_power:
            ledger = self._ledgers[model.namespace.encoded]
            for (page, before), after, is_got in zip(held.items(), self._holders(model, batch).values(), got):
                is_excused = page in ledger.damaged or ledger.removed_at.get(page, -1) >= started_at
                assert is_got or is_excused or not before & after, "a page that was on disk could not be read"
                self.exercised["reads of pages on disk"] += bool(is_got and before)
        return got

    def _holders(self, model, batch):
        """Where each page is on disk, as far as the service has been told."""
        name, tree = model.namespace.encoded, self._store.trees.get(model.namespace.encoded)
        partition = records.Partition(name, self._cluster.service.saved_epochs.of(name), batch.part.encoded)
        tables = [(node, node.tier.table.held(partition)) for node in self._cluster.live_nodes]
        return {
            page: {
                (node, place(held[page])) for node, held in tables if page in held and tree and tree.is_on_disk(page)
            }
            for page in digests_of(batch.keys)
        }

    def after_step(self, request, outputs):
        super().after_step(request, outputs)
        for output in outputs:
            if isinstance(output, events.NodeChanged) and output.change in ("node_silent", "node_lost"):
                assert self._fault_at > -math.inf, "a disk got its node marked down"

    def _makes_room(self, request):
        return False

    def _check_drain_lacked_room(self, used_bytes, removals):
        pass

    def _check_removal(self, removal):
        if removal.reason is Reason.NODE_LOST and max(self.disk_fault_at, self._drained_at) > -math.inf:
            removal = removal._replace(reason=Reason.EVICTED)
        if removal.reason is Reason.CORRUPT and any(folder.error == errno.EIO for folder in self._folders()):
            self._ledgers[removal.namespace.encoded].damaged.update(split_digests(removal.digests))  # A read failed.
        super()._check_removal(removal)

    def _folders(self):
        return [folder for node in self._cluster.nodes.values() for folder in node.disk.folders]

    def _check_reason(self, namespace, digests, at, reason):
        self.exercised[f"misses: {reason.value}"] += 1

    def check_now(self):
        for node in self._cluster.live_nodes:
            for folder in node.disk.folders:
                rules_bytes = 8 * KIB
                assert folder.size_bytes <= node.disk.geometry.drive_bytes + rules_bytes, "a drive is over its size"

    def check_at_rest(self):
        store, nodes = self._store, self._cluster.live_nodes
        self.check_now()
        listed = {}
        for tree in store.trees.values():
            listed |= listed_in(tree.disk, store.disks.twins.by_number) if tree.disk else {}
        held = self._held_in(lambda node: node.tier.table)
        assert sorted(held) == sorted(listed), "the directory of the disks is wrong"
        for node in nodes:
            self._check_node_at_rest(node)
        if (
            max(self._fault_at, self.disk_fault_at, self._drained_at) == -math.inf
            and store.memory_limit_bytes == math.inf
        ):
            stats = self._cluster.service.stats()
            assert not (
                stats["misses"]["unreachable"] or stats["disk"]["errors"] or any(node.warnings for node in nodes)
            )
            parts = {name: len(ledger.model.parts) for name, ledger in self._ledgers.items()}
            self.exercised += Counter(
                dict(zip(["pages reachable on disk", "pages on disk"], reachable_on_disk(nodes, parts)))
            )

    def _check_node_at_rest(self, node):
        tier, usage = node.tier, node.tier.usage()
        assert not tier.staging.leases and not any(block.holds for block in tier.staging.blocks.values())
        self.exercised["drives taken out"] += len(usage.failed_drives)
        if usage.failed_drives:
            return
        assert not (tier.unerased_bytes or usage.is_recovering)
        files = [name for folder in node.disk.folders for name in folder.files if name != format.RULES_NAME]
        assert len(files) <= 2 * len(tier.table.regions), "files were left behind"
        for ledger in self._ledgers.values():
            if ledger.epoch and len(self._ledgers) == 1:
                self.exercised["cleared disks"] += 1
                assert not any(node.disk.holds(mark_of(page, 0)) for page in ledger.parents), "cleared bytes were left"


class WithDisks(Scenario):
    make_checks = DiskChecks
    part_sizes = (1024, 2048, 4096)
    written_capacities = 12

    def _start_node(self, size_bytes, host, former=None):
        pick, node = self.random, super()._start_node(size_bytes, host, former)
        drives, limit_bytes = pick.choice([1, 1, 2]), pick.choice([None] * 4 + [24 * 3 * size_bytes])
        disk = (
            former.disk
            if former
            else Disk(max(pick.choice([2, 4, 8]) * size_bytes, drives * 160 * KIB), drives, limit_bytes)
        )
        disk.mend()
        return node.attach(disk)

    def _kinds_of_fault(self):
        own = [self._slow_disk, self._hang_drive, self._break_drive, self._rot, self._lose_power]
        return super()._kinds_of_fault() + own * 2

    def _slow_disk(self):
        disk, seconds = self._node().disk, self.random.choice([0.5, 3])
        self.checks.note_disk_fault(seconds + 3)
        disk.latency_s, usual_s = self.random.choice([0.05, 0.5, 2]), disk.latency_s
        yield self.cluster.loop.sleep(seconds)
        disk.latency_s = usual_s

    def _hang_drive(self):
        disk, seconds = self._node().disk, self.random.choice([1, 3, 35])
        disk.hung[self.random.choice(disk.folders)] = self.cluster.loop.now + seconds
        self.checks.note_disk_fault(seconds)

    def _break_drive(self):
        self.random.choice(self._node().disk.folders).error = self.random.choice([errno.EIO, errno.ENOSPC])
        self.checks.note_disk_fault(math.inf)

    def _rot(self):
        node = self._node()
        table = node.tier.table
        held = [(name, *page) for name, pages in table.partitions.items() for page in pages.items()]
        for partition, digest, record in self.random.sample(held, len(held) // 50):
            region = table.region_of(record)
            file = node.disk.folders[int(region.drive.name[-1])].files[region.pages_name]
            file[offset_of(place(record)[0])] ^= 1
            self.checks.note_damage(partition, digest)
        self.checks.note_disk_fault(0)

    def _lose_power(self):
        """The keeper's memory goes too. Any page that was not yet synced may come back torn."""
        node = self._node()
        node.kill()
        node.disk.lose_power(self.random.random())
        self.checks.has_lost_power = True
        self.checks.note_fault(0.5)
        for partition, pages in node.tier.table.partitions.items():
            for digest in pages:
                self.checks.note_damage(partition, digest)
        yield from self.random.choice([tuple, self._clear, self._restart])() or ()
        self.cluster.add_node(node.core.capacity_bytes, node.boot_id).borrow().attach(node.disk)
        node.disk.mend()
        self.checks.note_fault(0)

    def _settle(self):
        yield from super()._settle()
        rests_at = max([until for node in self.cluster.live_nodes for until in node.disk.hung.values()], default=0)
        yield self.cluster.loop.sleep(max(rests_at - self.cluster.loop.now, 0) + 21)
