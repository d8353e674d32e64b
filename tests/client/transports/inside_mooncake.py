"""What only the RDMA transport needs, on any wire. test_mooncake.py runs it, and tests/vm some of it over Soft-RoCE."""

import ctypes
import json
import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psutil
import pytest

from kvstore_cli.common import admin
from kvstore_proto.errors import KVStoreError
from kvstore_proto.native import STAGED_CHUNK_BYTES
from kvstore_proto.net import wire
from kvstore_proto.rdma.staging import LANES
from tests.compatibility.releases import PAST, needs_past_releases
from tests.support import raw, wait_until
from tests.support.cluster import kvstore
from tests.support.pages import KIB, MIB, chain, get, page_of, put
from tests.support.rdma import agents_of, await_return, carriers, counted, transport_of

KEYS, PAGE_BYTES = chain("a", 4), 64 * KIB


def put_new(client):
    return put(client, [uuid.uuid4().hex], 4 * KIB)


def test_pages_of_any_size_pass_through_chunks_of_one_size(cluster, protocol):
    sizes = {"a": STAGED_CHUNK_BYTES - 1, "b": 1, "c": 2 * STAGED_CHUNK_BYTES + 7, "d": 5000, "e": STAGED_CHUNK_BYTES}
    client = cluster.start("64MB").client(protocol=protocol)

    def put_anew():
        client.clear()
        return put(client, list(sizes), sizes.get)

    await_return(client, protocol, put_anew)
    assert all(get(cluster.client(protocol="shm"), list(sizes), sizes.get))
    for keys in ("edcba", "e", "ab"):
        await_return(client, protocol, lambda keys=keys: get(client, list(keys), sizes.get))
    assert get(client, list("axc"), lambda key: sizes.get(key, MIB)) == [True, False, True]


def test_small_pages_go_over_tcp_and_are_no_fallback(cluster, protocol):
    client = cluster.start("8MB").client(protocol=protocol)
    assert counted(client, lambda: put(client, KEYS, 100)) == ([True] * 4, {("tcp", "put_bytes"): 400})


def test_a_round_with_more_nodes_than_lanes_waits_for_lanes(cluster, protocol):
    client = cluster.start("1MB", "1MB", "1MB").client(protocol=protocol)
    lanes, keys = transport_of(client).agent.lanes, chain("a", 40)
    held = [lanes.take(30) for _ in range(LANES - 1)]
    assert carriers(client, lambda: put(client, keys, PAGE_BYTES)) == {protocol}
    assert all(node["parts"] for node in cluster.stats()["nodes"])
    assert carriers(client, lambda: get(client, keys, PAGE_BYTES)) == {protocol}
    held.append(lanes.take(30))
    assert carriers(client, lambda: get(client, keys, PAGE_BYTES)) == {"tcp"}
    held.clear()  # A lane that is dropped comes back by itself.
    await_return(client, protocol, lambda: get(client, keys, PAGE_BYTES))


def test_more_threads_than_lanes_get_the_right_bytes(cluster, protocol):
    client = cluster.start("128MB").client(protocol=protocol)

    def work(thread):
        keys = chain(f"thread{thread}", 5)
        return all(put(client, keys, MIB)) and all(all(get(client, keys, MIB)) for _ in range(3))

    with ThreadPoolExecutor(2 * LANES) as threads:
        assert protocol in carriers(client, lambda: list(threads.map(work, range(2 * LANES))))


def test_an_agent_that_is_killed_costs_no_page_and_is_replaced(cluster, protocol):
    client = cluster.start("32MB").client(protocol=protocol)
    assert all(put(client, KEYS, PAGE_BYTES))
    for owner in (None, cluster.nodes[0].pid):
        (agent,) = agents_of(owner)
        agent.kill()
        wait_until(lambda agent=agent: not agent.is_running())
        await_return(client, protocol, lambda: get(client, KEYS, PAGE_BYTES))
        await_return(client, protocol, lambda: put_new(client))


def test_a_frozen_agent_costs_no_page_and_none_of_its_bytes_reach_the_caller(cluster, protocol, caplog):
    client = cluster.start("32MB").client(protocol=protocol)
    buffers = [bytearray(PAGE_BYTES) for _ in KEYS]
    assert all(put(client, KEYS, PAGE_BYTES))
    (ours,), (theirs,) = agents_of(), agents_of(cluster.nodes[0].pid)
    for agent, call in [(ours, lambda: client.get(KEYS, buffers)), (theirs, lambda: put_new(client))]:
        agent.suspend()
        assert carriers(client, call) == {"tcp"}
        for buffer in buffers:
            buffer[:] = bytes(PAGE_BYTES)
        agent.resume()
        await_return(client, protocol, lambda: put_new(client))
        assert not any(map(any, buffers))
    assert "the node could not pull from this client's agent" in caplog.text


def test_a_peer_whose_agent_never_answers_takes_rdma_from_no_other_peer(cluster, protocol):
    client = cluster.start("8MB").client(protocol=protocol)
    assert all(put(client, KEYS, PAGE_BYTES))
    agents_of(cluster.add_node("8MB").pid)[0].suspend()
    (info,) = (info for info in admin.nodes(cluster.settings) if info.name == "node1")
    for _ in range(LANES + 1):
        with pytest.raises(KVStoreError, match="could not pull"):
            transport_of(client).probe(info)
    assert carriers(client, lambda: get(client, KEYS, PAGE_BYTES)) == {protocol}


@pytest.mark.parametrize("op", ["get", "put"])
def test_a_stall_that_outlasts_a_short_timeout_costs_one_call(cluster, protocol, op):
    client = cluster.start("8MB").client(protocol=protocol, transfer_timeout_s=1)
    await_return(client, protocol, lambda: put_new(client))
    assert all(put(client, KEYS, PAGE_BYTES))
    agents_of(cluster.nodes[0].pid)[0].suspend()
    call = (lambda: get(client, KEYS, PAGE_BYTES)) if op == "get" else (lambda: put_new(client))
    assert not any(call()) and carriers(client, call) == {"tcp"}


def test_a_node_with_no_lane_free_sends_that_put_alone_to_tcp(cluster, protocol, monkeypatch):
    client = cluster.start("8MB").client(protocol=protocol)
    assert all(put(client, KEYS, PAGE_BYTES))
    monkeypatch.setattr(transport_of(client), "probe", None)
    with ExitStack() as stack:
        for _ in range(LANES):  # Each holds a lane until it stalls.
            writer = stack.enter_context(closing(raw.node_connection(cluster, "tcp")))
            writer.ask(
                wire.message(raw.request("write", ["x"], 1, engine="127.0.0.1:1", staging_address=1)), raw.deadline()
            )
        assert all(put_new(client))
    assert carriers(client, lambda: get(client, KEYS, PAGE_BYTES)) == {protocol}


def test_bytes_that_change_in_staging_are_read_again_over_tcp(cluster, protocol, monkeypatch, caplog):
    client = cluster.start("8MB").client(protocol=protocol)
    assert all(put(client, KEYS, PAGE_BYTES))
    layout = transport_of(client).agent.lanes.layout
    # The client then looks for the bytes where they did not land.
    monkeypatch.setattr(type(layout), "receiving_at", lambda _, lane: layout.sending_at(lane) + 1)
    assert carriers(client, lambda: get(client, KEYS, PAGE_BYTES)) == {"tcp"}
    assert "bytes change on the way" in caplog.text


@pytest.mark.parametrize("is_busy", [False, True])
def test_staging_keeps_no_page_for_long(cluster, protocol, is_busy):
    client = cluster.start("8MB").client(protocol=protocol)
    lanes = transport_of(client).agent.lanes

    def is_staged():
        assert not is_busy or all(get(client, KEYS[:1], PAGE_BYTES))
        return page_of(KEYS[-1], PAGE_BYTES) in ctypes.string_at(lanes.address, lanes.layout.size_bytes)

    assert all(put(client, KEYS, PAGE_BYTES))
    wait_until(lambda: all(get(client, KEYS, PAGE_BYTES)) and is_staged())
    wait_until(lambda: not is_staged())


def test_an_agent_that_hangs_at_its_start_is_reported_and_replaced(cluster, protocol, monkeypatch, caplog):
    cluster.start("8MB")
    (cluster.folder / "mooncake.py").write_text("import signal; signal.pause()")
    monkeypatch.setattr("kvstore_proto.rdma.agent._SLOW_START_S", 1)
    with monkeypatch.context() as hanging:
        hanging.setenv("PYTHONPATH", str(cluster.folder))
        client = cluster.client(protocol=protocol)
    assert "has yet to start after 1 s" in caplog.text and carriers(client, lambda: put_new(client)) == {"tcp"}
    monkeypatch.setattr("kvstore_proto.rdma.agent._LONGEST_START_S", 5)
    await_return(client, protocol, lambda: put_new(client))


def test_agents_end_with_their_owners_and_no_variable_of_ours_changes(cluster, protocol):
    before = dict(os.environ)
    client = cluster.start("8MB").client(protocol=protocol)
    agents = [*agents_of(), *agents_of(cluster.nodes[0].pid)]
    assert len(agents) == 2 and os.environ == before
    assert not any("mooncake" in each.path for each in psutil.Process().memory_maps())
    client.close()
    cluster.nodes[0].kill()
    wait_until(lambda: not any(agent.is_running() and agent.status() != "zombie" for agent in agents))


def test_a_node_that_offers_none_is_named_once_and_reached_over_tcp(cluster, protocol, caplog):
    cluster.start().add_node(rdma_open_port=False)
    client = cluster.client(protocol=protocol)
    assert carriers(client, lambda: put(client, KEYS) + get(client, KEYS)) == {"tcp"}
    assert caplog.text.count("set rdma_open_port") == 1
    stats = cluster.await_stats(lambda stats: stats["transports"]["tcp"]["get_bytes"])
    assert stats["transports"][protocol] == {"get_bytes": 0, "put_bytes": 0, "fallbacks": 2}


def test_doctor_and_bench_try_each_node_and_name_the_cause(cluster, protocol):
    flags = "--device-name", "rxe1", "--rdma-open-port", "--json"
    sizes = "--size", "2MB", "--page-sizes", "64KB"
    run = cluster.start("16MB").command("bench", "--protocols", protocol, *sizes, *flags)
    assert [result["path"] for result in json.loads(run.stdout)["results"]] == [protocol], run.stderr
    assert cluster.stats()["transports"][protocol] == {"get_bytes": 2 * MIB, "put_bytes": 2 * MIB, "fallbacks": 0}

    cluster.add_node(protocol="auto")
    report = json.loads(cluster.command("doctor", "--protocol", protocol, *flags).stdout)
    assert {node["name"]: node["rdma_works"] for node in report["cluster"]["nodes"]} == {"node0": True, "node1": False}
    assert (
        sum("'node1'" in each["message"] and "its protocol is auto" in each["message"] for each in report["problems"])
        == 1
    )
    run = cluster.command("bench", "--protocols", protocol, *sizes, *flags)
    assert run.returncode == 1 and "node node1: the node offers none" in run.stderr


def test_bench_measures_the_path_on_a_cluster_of_its_own(protocol):
    run = kvstore("bench", "--protocols", protocol, "--rdma-open-port", "--size", "2MB", "--page-sizes", "64KB")
    assert run.returncode == 0 and f"\n{protocol} " in run.stdout, run.stderr


@pytest.mark.parametrize("past", PAST, ids=str)
def test_a_released_client_still_reads_through_its_own_transfer_engine(cluster, protocol, past):
    needs_past_releases()
    cluster.common["auth"] = "off"
    assert all(put(cluster.start("8MB").client(protocol="shm"), KEYS, PAGE_BYTES))
    code = f"""
import os, sys
sys.path += {sys.path!r}  # Mooncake and the tests' pages are not in its own environment.
from kvstore_client import Client
from tests.support.pages import get
client = Client({cluster.url!r}, "test", {protocol!r}, auth="off", socket_dir="/hidden", lookup_timeout_s=10)
assert all(get(client, {KEYS}, {PAGE_BYTES}))
print(flush=True)
sys.stdin.read()
"""
    with subprocess.Popen(
        [*past.program("python"), "-I", "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as old:
        assert old.stdout.readline() == b"\n"
        (agent,) = agents_of(cluster.nodes[0].pid)
        assert any(each.status == psutil.CONN_ESTABLISHED for each in agent.net_connections())
