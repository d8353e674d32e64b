"""The contract in transports/interface.py, for every transport, against real nodes.

The `protocol` fixture gives shm and tcp. These run again over Mooncake's TCP, from test_mooncake.py, and over Soft-RoCE
in scripts/check-vm.
"""

import ctypes
import time
from contextlib import closing

import pytest

from kvstore_cli.common import admin
from kvstore_client.core.batch import PageRange, jobs_for
from kvstore_client.core.effects import RunRound
from kvstore_client.core.nodes import Node
from kvstore_client.core.requests import NodeRequest
from kvstore_client.parts import Batch, Part
from kvstore_client.transports.rdma import RdmaTransport
from kvstore_client.transports.registry import TRANSPORTS, Transports
from kvstore_client.transports.rounds import run_round
from kvstore_client.transports.shm import ShmTransport
from kvstore_client.transports.tcp import TcpTransport
from kvstore_proto import native
from kvstore_proto.net.wire import Status
from kvstore_proto.settings import ClientSettings
from tests.support import raw, wait_until
from tests.support.pages import KIB, chain, page_of

BY_PROTOCOL = {"shm": ShmTransport, "tcp": TcpTransport, "mooncake_tcp": RdmaTransport, "rdma": RdmaTransport}
KEYS, PAGE_BYTES, GUARD = chain("a", 4), 64 * KIB, b"\xa5"
ALL_OK = (bytes([Status.OK] * 4), None)


class Pages:
    """A caller's memory. Each page is in two pieces, the first of `cut` bytes, with guard bytes around every piece."""

    def __init__(self, keys=KEYS, filled=False, size=PAGE_BYTES, cut=1001):
        self.keys, self._size, self._cut = keys, size, cut
        self.memory = bytearray(self.image(keys if filled else []))
        base = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        addresses = [base + page * (size + 3) + offset for page in range(len(keys)) for offset in (1, cut + 2)]
        self.batch = Batch(Part(), keys, addresses, [cut, size - cut] * len(keys))

    def image(self, held):
        pages = [page_of(key, self._size) if key in held else GUARD * self._size for key in self.keys]
        return b"".join(GUARD + page[: self._cut] + GUARD + page[self._cut :] + GUARD for page in pages)


class Caller:
    """Has one connection to each of the cluster's two nodes."""

    def __init__(self, cluster, protocol):
        self.transports = set()
        transports = Transports(ClientSettings(**cluster.client_settings(protocol=protocol)), None)
        transports.start("127.0.0.1", timeout_s=60)
        cluster.callback(transports.close)
        listed = admin.nodes(cluster.settings)
        self.daemons = [next(node for node in cluster.nodes if node.settings["node_name"] == at.name) for at in listed]
        self.nodes = [Node(info, protocol, "", None, time.monotonic) for info in listed]
        self.connections = [cluster.enter_context(closing(transports.connect(at, raw.deadline()))) for at in listed]

    def run(self, op, *by_node, timeout_s=20):
        requests = []
        # Each node gets another part, because the service would drop a second copy of the same one.
        for pages, part, node, connection in zip(by_node, [Part(), Part("other")], self.nodes, self.connections):
            (job,) = jobs_for([pages.batch._replace(part=part)])
            requests.append((NodeRequest(node, raw.NAMESPACE, 0, [PageRange(job, 0, len(pages.keys))]), connection))
        outcomes = run_round(RunRound(op, {}, requests, 2, time.monotonic() + timeout_s))
        self.transports |= {outcome.transport for outcome in outcomes if outcome.statuses}
        for at, outcome in enumerate(outcomes):
            if outcome.needs_tcp and not outcome.error:  # The core does the same.
                requests[at][0].needs_tcp = True
                (outcomes[at],) = run_round(RunRound(op, {}, [requests[at]], 2, time.monotonic() + timeout_s))
        return [outcome[:2] for outcome in outcomes]


@pytest.fixture
def caller(cluster, protocol):
    """Both nodes hold KEYS."""
    caller = Caller(cluster.start("8MB", "8MB"), protocol)
    assert {type(connection.transport) for connection in caller.connections} == {BY_PROTOCOL[protocol]}
    assert caller.run("write", Pages(filled=True), Pages(filled=True)) == [ALL_OK] * 2
    yield caller
    assert caller.transports == {protocol}


def test_every_registered_transport_is_tested_here():
    assert set(BY_PROTOCOL.values()) == set(TRANSPORTS)


def test_a_read_fills_exactly_its_pieces_however_the_writer_cut_them(caller):
    first, second = Pages(cut=7), Pages(KEYS[::-1], cut=PAGE_BYTES - 1)
    assert caller.run("read", first, second) == [ALL_OK] * 2
    assert (first.memory, second.memory) == (first.image(KEYS), second.image(KEYS))


def test_a_page_that_is_missing_corrupt_or_of_another_length_affects_nothing_else(cluster, caller):
    raw.flip_a_bit(cluster, KEYS[1], PAGE_BYTES)
    mixed = Pages(["never written", *KEYS])
    assert caller.run("read", mixed) == [
        (bytes([Status.MISSING, Status.OK, Status.CORRUPT, Status.OK, Status.OK]), None)
    ]
    assert sum(ours != theirs for ours, theirs in zip(mixed.memory, mixed.image(KEYS))) == 1

    shorter, right = Pages(KEYS[:1], size=PAGE_BYTES - 1), Pages(KEYS[:1])
    ((statuses, error),) = caller.run("read", shorter)
    assert Status.OK not in statuses and error is None
    assert caller.run("read", right) == [(bytes([Status.OK]), None)] and right.memory == right.image(KEYS)


def test_a_frozen_node_costs_only_its_own_request_and_no_byte_comes_late(caller):
    late, served = Pages(), Pages()
    with caller.daemons[0].frozen():
        (statuses, error), outcome = caller.run("read", late, served, timeout_s=2)
    assert Status.OK not in statuses and isinstance(error, TimeoutError)
    assert outcome == ALL_OK and served.memory == served.image(KEYS)
    wait_until(lambda: caller.connections[0].socket.fileno() < 0)
    time.sleep(0.3)
    assert late.memory == late.image([])


@pytest.mark.parametrize("op", ["read", "write"])
def test_a_dead_node_is_an_outcome_and_not_an_exception(caller, op):
    caller.daemons[0].kill()
    (statuses, error), outcome = caller.run(op, Pages(filled=True), Pages(filled=True))
    assert Status.OK not in statuses and isinstance(error, ConnectionError)
    assert outcome == ALL_OK
    wait_until(lambda: caller.connections[0].socket.fileno() < 0)


def test_a_round_costs_one_native_call(caller, monkeypatch):
    calls, read = [], native.read
    monkeypatch.setattr(native, "read", lambda requests, *rest: calls.append(len(requests)) or read(requests, *rest))
    assert caller.run("read", Pages(), Pages()) == [ALL_OK] * 2
    assert calls == [2]
