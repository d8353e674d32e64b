"""A client dies or pauses in the middle of a transfer, or writes through a clear."""

import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kvstore_proto.net import sockets, wire
from tests.support import raw, wait_until
from tests.support.pages import KIB, MIB, chain, get, put
from tests.support.relay import relayed_node


def churn(client, name, batches=16):
    """Writes twice the capacity of a node of 8 MiB."""
    written = [chain(f"{name} {batch}", 16) for batch in range(batches)]
    assert all(all(put(client, keys, 64 * KIB)) for keys in written)
    return [key for keys in written for key in keys]


@pytest.mark.slow
def test_a_paused_writer_scribbles_on_no_other_page(cluster):
    client = cluster.start("8MB").client()
    writer = raw.node_connection(cluster)
    reserved = raw.pieces(writer, "write", "slow", MIB)
    time.sleep(wire.TRANSFER_BASE_S + 1)  # past every deadline
    keys = churn(client, "other")
    held = get(client, keys, 64 * KIB)
    for address, size in reserved:
        ctypes.memset(address, 0xEE, size)
    assert get(client, keys, 64 * KIB) == held and sum(held) >= 100
    assert client.lookup(["slow"]) == 0
    writer.close()


def test_a_paused_reader_whose_slot_is_reused_misses(cluster):
    _, relay = relayed_node(cluster.start(), "8MB")
    churner, is_paused, may_resume = cluster.client(), threading.Event(), threading.Event()
    keys = chain("a", 7)
    put(churner, keys, MIB)

    def pause(direction, offset, data):
        if direction == "out" and offset > 4 * KIB:
            is_paused.set()
            may_resume.wait(30)
        return data

    relay.tamper = pause
    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(get, cluster.client(protocol="tcp"), keys, MIB)
        assert is_paused.wait(30)
        others = churn(churner, "other")
        may_resume.set()
        assert not all(reading.result())
    assert sum(get(churner, others, 64 * KIB)) >= 120


@pytest.mark.slow
def test_a_writer_that_is_killed_leaks_no_space_though_its_child_lives(cluster):
    client = cluster.start("8MB").client()
    writer = cluster.script(
        """
import os, sys, time, types
from kvstore_proto.settings import ClientSettings
from tests.support import raw
link = raw.node_connection(types.SimpleNamespace(settings=ClientSettings(meta_service_url=url)))
raw.pieces(link, "write", "never finished", 6 << 20)
if os.fork() == 0:
    print("reserved")
    while os.path.exists(os.environ["FOLDER"]):
        time.sleep(0.1)
    os._exit(0)
time.sleep(100)
""",
        env={"FOLDER": str(cluster.folder)},
    )
    wait_until(lambda: "reserved" in writer.log())
    assert put(client, ["large"], 7 * MIB) == [False]
    writer.kill()
    wait_until(lambda: all(put(client, ["large"], 7 * MIB)))
    assert get(client, ["large"], 7 * MIB) == [True]


def test_a_write_under_way_does_not_outlive_a_clear(cluster):
    client = cluster.start("8MB").client()
    writer = raw.node_connection(cluster)
    raw.pieces(writer, "write", "late", 64)
    client.clear()
    sockets.send(writer.socket, bytes(4), raw.deadline())
    assert wire.ENTRY.unpack(sockets.receive_frame(writer.socket, 100, raw.deadline()))[0] == wire.Status.STALE
    assert client.lookup(["late"]) == 0
    writer.close()


def test_clears_while_writes_go_on(cluster, protocol):
    cluster.start("32MB", "32MB")
    writer, clearer, other_model = cluster.client(protocol=protocol), cluster.client(), cluster.client("other model")
    put(other_model, chain("kept", 8))
    begun, is_over = [], threading.Event()

    def write(worker):
        while not is_over.is_set():
            keys = chain(f"{worker} {time.monotonic()}", 2)
            put(writer, keys, 64)
            begun.append(keys)

    with ThreadPoolExecutor(2) as threads:
        writing = [threads.submit(write, worker) for worker in range(2)]
        try:
            for _ in range(10):
                wait_until(lambda: len(begun) > 10)
                before, begun[:] = list(begun), []
                clearer.clear()
                assert not any(clearer.lookup(keys) or any(get(clearer, keys, 64)) for keys in before[-20:])
        finally:
            is_over.set()
    assert [work.exception() for work in writing] == [None, None]
    assert other_model.lookup(chain("kept", 8)) == 8
