"""RDMA over Soft-RoCE: what carries the bytes, and what happens when the wire or a setting is bad."""

import ctypes
import json
import time
from pathlib import Path

import pytest

from kvstore_cli.common import admin
from kvstore_proto.errors import KVStoreError
from kvstore_proto.host.procfs import read_counters
from kvstore_proto.rdma.staging import BUFFER_BYTES, LANES, OF_NODE, OF_RANK
from tests.client.transports.inside_mooncake import KEYS, PAGE_BYTES, put_new
from tests.support import raw, wait_until
from tests.support.pages import MIB, chain, get, page_of, put
from tests.support.rdma import agents_of, await_return, carriers, transport_of
from tests.vm import wire

pytestmark = [pytest.mark.vm, pytest.mark.rdma]


def attach(cluster, size="8MB"):
    """A client that has put KEYS and got them, both by RDMA."""
    client = cluster.start(size).client(protocol="rdma")
    await_return(client, "rdma", lambda: put_new(client))
    assert all(put(client, KEYS, PAGE_BYTES))
    await_return(client, "rdma", lambda: get(client, KEYS, PAGE_BYTES))
    return client


def pinned_bytes(agent):
    return read_counters(Path(f"/proc/{agent.pid}/status"))["VmPin"]


def test_with_a_token_puts_and_gets_cross_the_wire_and_are_counted(cluster):
    cluster.common["token"] = "secret"
    client, keys, size_bytes = attach(cluster), chain("b", 2), MIB
    for call, end in [(put, wire.FROM_CLIENT), (get, wire.FROM_NODE)]:
        for _ in range(10):  # A slow guest may miss a chunk's time, and fall back.
            if call is put:
                client.clear()
            await_return(client, "rdma", lambda: put_new(client))
            with wire.counting() as sent:
                if carriers(client, lambda call=call: call(client, keys, size_bytes // 2)) == {"rdma"}:
                    break
        assert sent[end] > size_bytes > 10 * sent["lo"]
    stats = cluster.await_stats(lambda stats: stats["transports"]["rdma"]["get_bytes"] > size_bytes)
    assert stats["transports"]["rdma"]["put_bytes"] > size_bytes
    metrics = cluster.meta.http("/metrics")[1]
    (line,) = (
        line for line in metrics.splitlines() if line.startswith('kvstore_transport_get_bytes_total{transport="rdma"}')
    )
    assert float(line.split()[1]) == stats["transports"]["rdma"]["get_bytes"]


def test_the_open_port_can_read_a_node_as_the_manual_warns_and_cannot_write_it(cluster):
    client = cluster.start("1MB").client(protocol="shm")
    assert all(put(client, KEYS, PAGE_BYTES))
    offer = raw.node_connection(cluster, "tcp").welcome
    code = f"""
import ctypes, os
from mooncake.engine import TransferEngine
engine, memory = TransferEngine(), ctypes.create_string_buffer({MIB})
engine.initialize("127.0.0.1", "P2PHANDSHAKE", "rdma", "rxe1")
engine.register_memory(ctypes.addressof(memory), {MIB})
where = {offer["engine"]!r}, ctypes.addressof(memory), {offer["segment_addresses"][0]}, {PAGE_BYTES}
assert engine.transfer_sync_read(*where) == 0
ctypes.memset(memory, 1, {MIB})
for address in {offer["segment_addresses"]}:
    assert engine.transfer_sync_write(*where[:2], address, {PAGE_BYTES}) != 0
os._exit(0)
"""
    cluster.run_script(code, env={"MC_TRANSFER_TIMEOUT": "5"})
    assert all(get(client, KEYS, PAGE_BYTES))


def test_a_get_whose_packets_are_held_ends_over_tcp_and_they_land_nowhere(cluster, monkeypatch):
    monkeypatch.delenv("LD_PRELOAD")  # The read then stays on the wire until its packets are let go.
    client, buffers = attach(cluster), [bytearray(PAGE_BYTES) for _ in KEYS]
    lanes, mark = transport_of(client).agent.lanes, b"\x5a"
    with wire.held(wire.FROM_NODE):
        assert carriers(client, lambda: client.get(KEYS, buffers)) == {"tcp"}
        assert all(buffer == page_of(key, PAGE_BYTES) for key, buffer in zip(KEYS, buffers))
        taken = [wait_until(lambda: lanes.take(0), 60) for _ in range(LANES)]  # The last has been fenced.
        for buffer in buffers:
            buffer[:] = mark * PAGE_BYTES
        staging = lanes.address + OF_RANK.receiving_at(0), LANES * BUFFER_BYTES
        ctypes.memset(staging[0], mark[0], staging[1])
    time.sleep(1)
    assert [len(memory.strip(mark)) for memory in (b"".join(buffers), ctypes.string_at(*staging))] == [0, 0]
    for lane in taken:
        lane.give_back()
    await_return(client, "rdma", lambda: get(client, KEYS, PAGE_BYTES))


def test_a_put_whose_packets_come_late_harms_no_page_that_has_its_space_by_then(cluster, monkeypatch):
    monkeypatch.delenv("LD_PRELOAD")
    client, others = attach(cluster, "1MB"), chain("others", 14)
    with wire.held(wire.FROM_CLIENT):
        assert carriers(client, lambda: put(client, chain("late", 4), PAGE_BYTES)) == {"tcp"}
        client.clear()
        assert all(put(cluster.client(protocol="shm"), others, PAGE_BYTES))
    await_return(client, "rdma", lambda: get(client, others, PAGE_BYTES))


def test_a_link_flap_costs_no_page_and_a_hundred_failures_no_pinned_memory(cluster):
    client = attach(cluster)
    transport = transport_of(client)
    agents = [*agents_of(), *agents_of(cluster.nodes[0].pid)]
    expected = [OF_RANK.size_bytes, OF_NODE.size_bytes + 8 * MIB]
    assert list(map(pinned_bytes, agents)) == expected
    (node,) = admin.nodes(cluster.settings)
    with wire.down():
        assert carriers(client, lambda: get(client, KEYS, PAGE_BYTES) + put_new(client)) == {"tcp"}
        for _ in range(100):
            with pytest.raises(KVStoreError, match="could not pull"):
                transport.probe(node)
    await_return(client, "rdma", lambda: get(client, KEYS, PAGE_BYTES) + put_new(client))
    wait_until(lambda: list(map(pinned_bytes, agents)) == expected)


def test_a_dead_node_is_a_miss_and_its_successor_is_read_by_rdma_with_its_pages(cluster):
    node = cluster.start().add_kept_node("8MB")
    client = cluster.client(protocol="rdma")
    assert all(put(client, KEYS, PAGE_BYTES))
    node.kill()
    assert not any(get(client, KEYS, PAGE_BYTES))
    cluster.await_nodes([node.start()])
    wait_until(lambda: all(get(client, KEYS, PAGE_BYTES)))
    await_return(client, "rdma", lambda: get(client, KEYS, PAGE_BYTES))


def test_a_wrong_device_name_is_named_and_a_port_that_was_down_at_the_start_is_used_later(cluster, caplog):
    with wire.down():
        client = cluster.start("8MB").client(protocol="rdma")
        assert "the port of rxe0 is DOWN" in cluster.nodes[0].log() and "the port of rxe1 is DOWN" in caplog.text
        assert carriers(client, lambda: put(client, KEYS, PAGE_BYTES)) == {"tcp"}
    await_return(client, "rdma", lambda: get(client, KEYS, PAGE_BYTES))

    mistaken = cluster.client(protocol="rdma", device_name="mlx5_0")
    with wire.counting() as sent:
        assert carriers(mistaken, lambda: get(mistaken, KEYS, PAGE_BYTES)) == {"tcp"}
    cause = "device_name has mlx5_0, and this host has rxe0, rxe1"
    assert sent[wire.FROM_NODE] < PAGE_BYTES and cause in caplog.text
    run = cluster.command("doctor", "--protocol", "rdma", "--rdma-open-port", "--device-name", "mlx5_0", "--json")
    report = json.loads(run.stdout)
    assert [(nic["name"], nic["state"]) for nic in report["rdma"]["nics"]] == [("rxe0", "ACTIVE"), ("rxe1", "ACTIVE")]
    assert sum(cause in problem["message"] for problem in report["problems"]) == 1
    assert [node["rdma_works"] for node in report["cluster"]["nodes"]] == [False]
