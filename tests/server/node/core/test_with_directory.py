"""Real node tables and a real directory, over a network that delays, repeats and loses their messages."""

import random
from array import array
from collections import deque

import pytest

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.errors import UnavailableError
from kvstore_proto.net.wire import footprint, footprints
from kvstore_proto.pages.digests import NO_DIGEST
from kvstore_proto.pages.epochs import Epochs
from kvstore_server.meta.core.store import Room, Store
from kvstore_server.meta.eviction.registry import make_policy
from kvstore_server.node.core import records
from kvstore_server.node.core.records import Shelf
from kvstore_server.node.core.reporter import Reporter
from kvstore_server.node.core.table import Table
from tests.server.meta.model import MODEL, PAGE, chain

CAPACITY_BYTES = 64 * 1024


def size_of(digest):
    return 1 + digest[0] * 8


class Node:
    def __init__(self, incarnation):
        self.table = Table([CAPACITY_BYTES // 2] * 2)
        self.info = pb.NodeInfo(incarnation=incarnation, capacity_bytes=CAPACITY_BYTES)
        self.member = None

    def connect(self, store):
        self.reporter, self.orders = Reporter(self.table, self.info), deque()
        self.member = store.register(self.reporter.outbox.popleft().register, 0)
        self.orders.append(pb.Orders(epochs=store.epochs.to_message()))
        self.backlog = self.reporter.backlog()

    def write(self, shelf, digests, parents):
        sizes = array("I", map(size_of, digests))
        needed = sum(footprints(sizes))
        if self.table.is_stale(shelf):
            return
        if room := self.table.reserve(sizes, needed):
            kept = self.table.store(shelf, digests, records.make(sizes, parents, [0] * len(sizes), room), needed)
            self.reporter.stored(shelf, digests, kept)
        else:
            self.reporter.ask_for_room(needed)

    def send_report(self, store, times=1):
        report = self.reporter.outbox.popleft().report
        try:
            for _ in range(times):
                store.report(self.member, report, 0)
                self.orders.append(store.orders(self.member))
        except UnavailableError:
            self.connect(store)

    def held(self):
        return {digest for shelf in self.table.shelves.values() for digest in shelf}


def settle(store, nodes):
    for node in nodes:
        node.reporter.ask_for_room(0)  # Shows up a report that was lost last.
    while True:
        while store.tidy(0):
            pass
        for node in nodes:
            for _ in node.backlog:
                pass
            if node.member.drops:
                node.orders.append(store.orders(node.member))
        if not any(node.orders or node.reporter.outbox for node in nodes):
            return
        for node in nodes:
            while node.orders:
                node.reporter.obey(node.orders.popleft())
            if node.reporter.outbox:
                node.send_report(store)


def check(store, nodes, pages):
    found, _ = store.lookup(pb.Lookup(namespace=MODEL, digests=b"".join(pages), parts=[PAGE], locate_only=True), 0)
    listed = dict(zip(pages, array("H", found.holders[0])))
    for node in nodes:
        while node.table.sweep():
            pass
        assert node.held() == {page for page in pages if listed[page] == node.member.number}
        assert {shelf.epoch for shelf in node.table.shelves} <= {store.epochs.of(MODEL)}
        used_bytes = sum(footprint(size_of(page)) for page in node.held())
        assert node.member.used_bytes == used_bytes == CAPACITY_BYTES - node.table.allocator.free_bytes


@pytest.mark.parametrize("seed", range(30))
def test_once_the_network_settles_the_directory_lists_exactly_what_nodes_hold(seed):
    rng = random.Random(seed)
    policy = ["lru", "hit_density"][seed % 2]
    store, nodes = Store(make_policy(policy), Room(), Epochs(), 0), [Node(number) for number in (1, 2, 3)]
    chains = [chain(name, 16) for name in range(24)]
    for node in nodes:
        node.connect(store)
    for step in range(1, 2401):
        node, dice = rng.choice(nodes), rng.random()
        if dice < 0.25:
            pages, start = rng.choice(chains), rng.randrange(16)
            written = pages[start : rng.randint(start + 1, 16)]
            node.write(Shelf(MODEL, store.epochs.of(MODEL), PAGE), written, [NO_DIGEST, *pages][start:])
        elif dice < 0.55 and node.reporter.outbox:
            node.send_report(store, times=rng.choice([1, 1, 1, 2]))
        elif 0.55 <= dice < 0.85:
            for _ in range(min(len(node.orders), 3)):
                node.reporter.obey(node.orders.popleft())
        elif 0.85 <= dice < 0.99:
            next(node.backlog, None), store.tidy(0)
        elif 0.99 <= dice < 0.996 and node.reporter.outbox:
            node.reporter.outbox.popleft()
        elif 0.996 <= dice < 0.998:
            store = Store(make_policy(policy), Room(), store.epochs, 0)
            for node in nodes:
                node.connect(store)
        elif dice >= 0.998:
            store.raise_epochs(store.epochs.after_clear(MODEL, 0), 0)
            for node in nodes:
                node.orders.append(pb.Orders(epochs=store.epochs.to_message()))
        if step % 300 == 0:
            settle(store, nodes)
            check(store, nodes, [page for pages in chains for page in pages])
