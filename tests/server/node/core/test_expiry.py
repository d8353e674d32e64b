"""The real cores of the service and two nodes, under a clock that the test moves."""

from array import array
from collections import deque
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvstore_proto import kvstore_pb2 as pb
from kvstore_proto.net.control import accepted
from kvstore_proto.net.wire import VERSION
from kvstore_proto.pages.digests import NO_DIGEST
from kvstore_proto.pages.epochs import Epochs
from kvstore_server.meta import core as service
from kvstore_server.meta import messages
from kvstore_server.node.core import records
from kvstore_server.node.core.core import Core
from kvstore_server.node.core.effects import Wait
from kvstore_server.node.core.journal import Journal
from kvstore_server.node.core.maintenance import Maintenance
from kvstore_server.node.core.pulls import Arrival, begin_pull, end_pull
from kvstore_server.node.core.records import Partition
from kvstore_server.node.core.restore import restore
from tests.server.meta.model import MODEL, PAGE, Model, chain
from tests.support.memory import TableFile

TTL_S, STEP_S, LATE_S = 16.0, 0.5, 3.0
PARTITION, SEGMENTS = Partition(MODEL, 0, PAGE), [1 << 16]
CHAINS = [chain("shared", 2) + chain(name, 4) for name in "abc"]


class Node:
    def __init__(self, cluster):
        self.cluster, self.file = cluster, TableFile()
        self.start()

    def start(self):
        self.core, self.incarnation = Core(SEGMENTS), next(self.cluster.serials)
        restore(self.core.table, SEGMENTS, Journal(self.file), True)
        self.maintenance, self.session = Maintenance(self.core, self.cluster.now), iter(())

    def connect(self):
        self.cluster.handle(self, messages.Signal.DISCONNECTED)
        self.cluster.handle(self, messages.Opened(VERSION))
        reporter = self.core.register(pb.NodeInfo(incarnation=self.incarnation, capacity_bytes=SEGMENTS[0]))

        def session():
            yield from reporter.send_full_report(self.cluster.now)
            yield from reporter.keep_alive(self.cluster.now)

        self.session = session()
        next(self.session)
        self.step()

    def step(self):
        effect = None
        while self.core.reporter.is_open and not isinstance(effect, Wait):
            self.flush()
            try:
                effect = self.session.send(self.cluster.now)
            except StopIteration:
                break
        while self.maintenance.step(self.cluster.now):
            self.flush()

    def flush(self):
        while self.core.reporter.outbox:
            self.cluster.handle(self, pb.Request.FromString(self.core.reporter.outbox.popleft().SerializeToString()))


class Cluster:
    def __init__(self):
        self.now, self.serials, self.used_at = 1000.0, count(1), {}
        self.nodes = [Node(self), Node(self)]
        self.start_service()

    def start_service(self):
        self.core = service.Core(service.Config(page_ttl_s=TTL_S, move_bytes_per_s=0), Epochs(), self.now)
        for node in self.nodes:
            node.connect()

    def handle(self, peer, request):
        """With no service, a message goes unanswered, as it does when that is frozen."""
        outputs = deque(self.core.handle(peer, request, self.now) if self.core else ())
        for sent in outputs:
            if isinstance(sent, messages.Send) and isinstance(sent.peer, Node):
                sent.peer.core.reporter.apply(accepted(sent.reply).orders)
        return outputs

    def wait(self, seconds):
        for _ in range(int(seconds / STEP_S)):
            self.now += STEP_S
            for node in self.nodes:
                node.step()
            self.handle(None, messages.Tick(self.now))
            while any(
                isinstance(sent, messages.MaintenanceDue) for sent in self.handle(None, messages.Signal.MAINTAIN)
            ):
                pass

    def lookup(self, pages, **fields):
        request = pb.Request(lookup=pb.Lookup(namespace=MODEL, digests=b"".join(pages), parts=[PAGE], **fields))
        found = self.handle("client", request)[0].reply.found
        hit = [*array("H", found.holders[0]), 0].index(0)
        self.used_at.update(dict.fromkeys(pages if fields else pages[:hit], self.now))
        return hit, found.why_missing

    def serve(self, pages, node):
        hit, _ = self.lookup(pages)
        if new := pages[hit:]:
            table, sizes = node.core.table, [64] * len(new)
            made = records.make(sizes, [NO_DIGEST, *pages][hit:], sizes, table.reserve(sizes, sum(sizes)), self.now)
            node.core.reporter.stored(PARTITION, new, table.store(PARTITION, new, made, sum(sizes)))
            node.flush()
            self.used_at.update(dict.fromkeys(pages, self.now))

    def ages(self):
        """Of the pages that some node holds."""
        held = {page for node in self.nodes for page in node.core.table.partitions.get(PARTITION, ())}
        return {page: self.now - self.used_at[page] for page in held}


_serve = st.tuples(st.just("serve"), st.sampled_from(CHAINS), st.integers(1, 6), st.integers(0, 1))
_wait = st.tuples(st.just("wait"), st.integers(1, 12))
_fault = st.tuples(st.sampled_from(["restart the service", "freeze the service", "restart a node"]))


@settings(deadline=None, max_examples=40)
@given(st.lists(st.one_of(_serve, _wait), max_size=20))
def test_a_page_lasts_until_it_has_gone_unused_for_the_ttl(steps):
    cluster = Cluster()
    for step in [*steps, ("wait", 8), ("wait", 8)]:
        if step[0] == "serve":
            cluster.serve(step[1][: step[2]], cluster.nodes[step[3]])
        else:
            cluster.wait(step[1])
        assert cluster.ages().keys() == {page for page, at in cluster.used_at.items() if cluster.now - at < TTL_S}


@settings(deadline=None, max_examples=60)
@given(st.lists(st.one_of(_serve, _wait, _fault), max_size=25))
def test_no_fault_extends_a_life(steps):
    cluster = Cluster()
    for step in [*steps, *[("wait", 4)] * 5]:
        match step:
            case "serve", pages, count, node if cluster.core:
                cluster.serve(pages[:count], cluster.nodes[node])
            case "wait", seconds:
                cluster.wait(seconds)
            case ("restart the service",):
                cluster.start_service()
            case ("freeze the service",):
                cluster.core = None
            case ("restart a node",):
                cluster.nodes[0].start(), cluster.nodes[0].connect(), cluster.wait(LATE_S)
        assert max(cluster.ages().values(), default=0) <= TTL_S + LATE_S


def test_a_page_that_is_only_looked_up_outlasts_a_restart_of_everything_and_its_unused_tail_does_not():
    cluster, pages = Cluster(), CHAINS[0]
    cluster.serve(pages, cluster.nodes[0])
    cluster.wait(TTL_S * 0.75)
    cluster.lookup(pages[:3])
    cluster.wait(1)
    cluster.nodes[0].start(), cluster.start_service()
    cluster.wait(TTL_S * 0.5)
    assert cluster.lookup(pages, locate_only=True) == (3, "expired")


def test_a_get_with_no_lookup_renews_only_the_pages_that_it_names():
    cluster, pages = Cluster(), CHAINS[0]
    cluster.serve(pages, cluster.nodes[0])
    cluster.wait(TTL_S * 0.75)
    cluster.lookup(pages[:2], locate_only=True)
    cluster.wait(TTL_S * 0.5)
    assert cluster.ages().keys() == set(pages[:2])


def test_a_get_of_scattered_pages_renews_none_of_those_after_them():
    cluster, first, second = Cluster(), chain("first", 6), chain("second", 6)
    cluster.serve(first, cluster.nodes[0]), cluster.serve(second, cluster.nodes[0])
    cluster.wait(TTL_S * 0.75)
    cluster.lookup([first[0], second[0], second[2]], locate_only=True)
    cluster.wait(TTL_S * 0.5)
    assert cluster.ages().keys() == {first[0], *second[:3]}


def test_a_lookup_as_a_node_comes_back_does_not_revive_its_overdue_pages():
    cluster, pages = Cluster(), CHAINS[0]
    cluster.serve(pages, cluster.nodes[0])
    cluster.handle(cluster.nodes[0], messages.Signal.DISCONNECTED)
    cluster.now += 2 * TTL_S
    cluster.nodes[0].start(), cluster.nodes[0].connect()
    assert cluster.lookup(pages, locate_only=True) == (0, "expired")


def test_a_full_report_that_is_long_on_its_way_makes_no_page_younger():
    cluster, pages = Cluster(), CHAINS[0]
    cluster.serve(pages, (node := cluster.nodes[0]))
    cluster.wait(TTL_S * 0.5)
    node.flush = lambda: None
    cluster.start_service()
    cluster.now += TTL_S * 0.75
    del node.flush
    node.flush()
    assert cluster.lookup(pages, locate_only=True) == (0, "expired")


def test_a_use_before_a_nodes_first_heartbeat_reaches_it():
    cluster, pages = Cluster(), CHAINS[0]
    cluster.serve(pages, (node := cluster.nodes[0]))
    cluster.wait(TTL_S * 0.75)
    node.step = node.flush  # It sends only the first step of its full report.
    cluster.start_service()
    assert cluster.lookup(pages)[0] == len(pages)
    cluster.handle(None, messages.Signal.MAINTAIN)
    assert set(records.last_uses(node.core.table.find(PARTITION, pages))) == {cluster.now}


def test_a_pull_is_no_use_of_a_page():
    core = Core(SEGMENTS)
    parts = pb.Parts(**PARTITION._asdict(), digests=CHAINS[0][0], parents=NO_DIGEST, sizes=array("I", [64]).tobytes())
    core.register(pb.NodeInfo()).apply(pb.Orders(pulls=[pb.Pull(parts=parts, used_at_s=70)]))
    with pytest.raises(StopIteration) as begun:
        next(begin_pull(core, 100))
    next(end_pull(core, begun.value.value, {0: Arrival(64, 0)}, "", 105))
    assert list(records.last_uses(core.table.find(PARTITION, CHAINS[0][:1]))) == [70]
    assert list(array("d", core.reporter.outbox[-1].report.stored[0].idle_s)) == [35]


def test_the_pages_of_a_node_that_cannot_say_their_age_do_not_outlast_the_service():
    model = Model("lru", [1 << 20])
    model.put(CHAINS[0])
    model.config = service.Config(page_ttl_s=TTL_S)
    model.restart_service()
    model.maintain()
    assert not model.stored()
