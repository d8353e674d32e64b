"""Nodes' real cores and the service's, over a network that delays, repeats and loses their messages."""

import random
from array import array
from collections import deque

import pytest

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net.wire import VERSION, Status, footprint, footprints
from kvstore_proto.pages.digests import NO_DIGEST
from kvstore_proto.pages.epochs import Epochs
from kvstore_server.meta import core as meta
from kvstore_server.meta import messages
from kvstore_server.meta.eviction.registry import POLICIES
from kvstore_server.meta.messages import Opened, Signal
from kvstore_server.node.core import records
from kvstore_server.node.core.core import Core
from kvstore_server.node.core.records import Partition
from kvstore_server.node.core.requests import Pages
from tests.server.meta.model import MODEL, PAGE, chain

CAPACITY_BYTES = 64 * 1024


def size_of(digest):
    return 1 + digest[0] * 8


class Node:
    def __init__(self, incarnation):
        self.core = Core([CAPACITY_BYTES // 2] * 2)
        self.info = pb.NodeInfo(incarnation=incarnation, capacity_bytes=CAPACITY_BYTES)
        self.operations = []
        self.outcomes = set()

    def start(self, operation):
        if next(operation, None):
            self.operations.append(operation)

    def resume(self, operation, now):
        try:
            operation.send(now)
        except StopIteration:
            self.operations.remove(operation)

    def write(self, partition, digests, parents, now):
        sizes = array("I", map(size_of, digests))
        pages, needed = Pages(partition, b"".join(digests), digests, sizes), sum(footprints(sizes))
        outcome = yield from self.core.reserve(pages, needed, 0, False, now)
        if not isinstance(outcome, Status):
            new = records.make(sizes, parents, [0] * len(sizes), outcome, now)
            outcome = yield from self.core.commit(pages, new, needed, 0, False, now)
        self.outcomes.add(outcome)

    def held(self):
        return {digest for partition in self.core.table.partitions.values() for digest in partition}


class Network:
    """A node's reporter is its peer, and is new in each session. Only the nodes' clock moves."""

    def __init__(self, policy):
        self.config, self.epochs, self.now = meta.Config(policy), Epochs(), 0.0
        self.nodes = [Node(number) for number in (1, 2, 3)]
        self.restart_service()

    def restart_service(self):
        self.service = meta.Core(self.config, self.epochs, 0)
        for node in self.nodes:
            self.connect(node)

    def connect(self, node):
        reporter, node.inbox = node.core.register(node.info), deque()
        self.handle(reporter, reporter.outbox.popleft())
        node.start(reporter.send_full_report(self.now))

    def handle(self, peer, request):
        outputs = list(self.service.handle(peer, request, 0))
        for output in outputs:
            node = next((node for node in self.nodes if node.core.reporter is getattr(output, "peer", None)), None)
            if isinstance(output, messages.SaveEpochs):
                self.epochs = output.epochs
                self.handle(None, messages.EpochsSaved())
            elif node and isinstance(output, messages.Close):
                self.connect(node)
            elif node and output.reply.HasField("orders"):
                node.inbox.append(output.reply.orders)
        return outputs

    def send_report(self, node, times=1):
        reporter = node.core.reporter
        request = reporter.outbox.popleft()
        for _ in range(times):
            if reporter is node.core.reporter:
                self.handle(reporter, request)

    def maintain(self):
        return any(isinstance(output, messages.MaintenanceDue) for output in self.handle(None, Signal.MAINTAIN))

    def settle(self):
        for node in self.nodes:
            if not node.core.reporter.is_open:
                self.connect(node)
            node.core.reporter.ask_for_space(0)  # This shows up a report that was lost last.
        while self.maintain() or any(node.inbox or node.core.reporter.outbox or node.operations for node in self.nodes):
            self.now += 0.01
            for node in self.nodes:
                while node.core.reporter.outbox:
                    self.send_report(node)
                while node.inbox:
                    node.core.reporter.apply(node.inbox.popleft())
                for operation in list(node.operations):
                    node.resume(operation, self.now)

    def check(self, pages):
        def listed(avoided):
            lookup = pb.Lookup(namespace=MODEL, digests=b"".join(pages), parts=[PAGE], avoided_nodes=avoided)
            reply = self.handle("client", pb.Request(lookup=lookup))[0].reply
            return zip(pages, (reply.roster.nodes[number] for number in array("H", reply.found.holders[0])))

        self.handle("client", Opened(VERSION))
        (snapshot,) = self.handle(None, Signal.DESCRIBE)
        for node in self.nodes:
            table = node.core.table
            while table.free_cleared():
                pass
            others = [other.info.incarnation for other in self.nodes if other is not node]
            assert node.held() == {page for page, holder in listed(others) if holder == node.info}
            assert {partition.epoch for partition in table.partitions} <= {self.epochs.of(MODEL)}
            (listed_bytes,) = (state.used_bytes for state in snapshot.live_nodes if state.info == node.info)
            used_bytes = sum(footprint(size_of(page)) for page in node.held())
            assert listed_bytes == used_bytes == CAPACITY_BYTES - table.space.free_bytes


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 30))])
def test_once_the_network_settles_the_directory_lists_exactly_what_nodes_hold(seed):
    rng, network = random.Random(seed), Network(list(POLICIES)[seed % len(POLICIES)])
    chains = [chain(name, 16) for name in range(24)]
    for step in range(1, 2401):
        node, dice = rng.choice(network.nodes), rng.random()
        network.now += 0.005
        if dice < 0.2:
            pages, start = rng.choice(chains), rng.randrange(16)
            written, partition = (
                pages[start : rng.randint(start + 1, 16)],
                Partition(MODEL, network.epochs.of(MODEL), PAGE),
            )
            node.start(node.write(partition, written, [NO_DIGEST, *pages][start:], network.now))
        elif dice < 0.55 and node.core.reporter.outbox:
            network.send_report(node, times=rng.choice([1, 1, 1, 2]))
        elif 0.55 <= dice < 0.85:
            for _ in range(min(len(node.inbox), 3)):
                node.core.reporter.apply(node.inbox.popleft())
        elif 0.85 <= dice < 0.99:
            for operation in rng.sample(node.operations, min(len(node.operations), 4)):
                node.resume(operation, network.now)
            network.maintain()
        elif 0.99 <= dice < 0.996 and node.core.reporter.outbox:
            node.core.reporter.outbox.popleft()
        elif 0.996 <= dice < 0.998:
            network.restart_service()
        elif dice >= 0.998:
            network.handle(step, pb.Request(clear=pb.Clear(namespace=MODEL)))
        if step % 300 == 0:
            network.settle()
            network.check([page for pages in chains for page in pages])
    assert all(Status.OK in node.outcomes for node in network.nodes)
